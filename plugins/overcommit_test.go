package plugins

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/overcommit"
)

func postToWebhook(o *Overcommitter, body []byte) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	o.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body)))
	return recorder
}

func sendAdmissionReview(t *testing.T, o *Overcommitter, subresource string, node *corev1.Node) *admissionv1.AdmissionResponse {
	review := admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{
		UID: "request", Operation: admissionv1.Update, Resource: metav1.GroupVersionResource{Version: "v1", Resource: "nodes"}, SubResource: subresource,
		Object: runtime.RawExtension{Object: node}, OldObject: runtime.RawExtension{Object: node},
	}}
	body, err := json.Marshal(review)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(postToWebhook(o, body).Body.Bytes(), &review))
	require.True(t, review.Response.Allowed)
	require.Equal(t, review.Request.UID, review.Response.UID)
	return review.Response
}

func TestOvercommitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := placetest.NewNode("node", "cpu=8", overcommit.LabelPool+"=pool")
		fixture := newFixture(t, node)
		fixture.UpsertCustomObject("NodeOvercommitConfig", `metadata: {name: config}, spec: {nodeOvercommitSelectorVal: pool, resourceOvercommitRatio: {cpu: "1.5"}}`)
		o, err := NewOvercommitter(fixture.Client, fixture.DynamicClient, overcommit.Args{})
		require.NoError(t, err)
		assert.Equal(t, http.StatusServiceUnavailable, postToWebhook(o, nil).Code)
		go func() { assert.NoError(t, o.Run(t.Context())) }()
		fixture.advanceClockAndTakeActivated()

		stored, err := fixture.Client.CoreV1().Nodes().Get(t.Context(), "node", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, "1.5", stored.Annotations["katalyst.kubewharf.io/cpu_overcommit_ratio"])
		assert.Equal(t, map[string]any{"matchedNodeList": []any{"node"}}, fixture.GetCustomObjectStatus("NodeOvercommitConfig", "", "config"))

		assert.Contains(t, string(sendAdmissionReview(t, o, "status", node).Patch), `"path":"/status/allocatable","value":{"cpu":"12"`)
		assert.Empty(t, sendAdmissionReview(t, o, "", node).Patch)
		invalidNodeResponse := sendAdmissionReview(t, o, "status", placetest.NewNode("node", "cpu=-1"))
		assert.Empty(t, invalidNodeResponse.Patch)
		assert.Len(t, invalidNodeResponse.Warnings, 1)

		for _, body := range []string{"", "{", "{}", `{"request":{"uid":"` + string(bytes.Repeat([]byte("x"), maxAdmissionReviewBytes)) + `"}}`} {
			assert.Equal(t, http.StatusBadRequest, postToWebhook(o, []byte(body)).Code)
		}
	})
}

func TestOvercommitterRequiresCRD(t *testing.T) {
	fixture := newFixture(t)
	fixture.RemoveCRD("NodeOvercommitConfig")
	o, err := NewOvercommitter(fixture.Client, fixture.DynamicClient, overcommit.Args{})
	require.NoError(t, err)
	assert.ErrorIs(t, o.Run(t.Context()), ErrMissingCRD)
}

func TestOvercommitterRequiresPermissionToListNodes(t *testing.T) {
	fixture := newFixture(t)
	fixture.Client.PrependReactor("list", "nodes", rejectAsForbidden)
	o, err := NewOvercommitter(fixture.Client, fixture.DynamicClient, overcommit.Args{})
	require.NoError(t, err)
	assert.ErrorContains(t, o.Run(t.Context()), "nodes is forbidden")
}
