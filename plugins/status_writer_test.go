package plugins

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kallot/kallot/internal/placetest"
)

// A patchFunc replaces the Patch method of a dynamic client. Unlike a reactor of the fake
// client, it runs concurrently and may block.
type patchFunc func() (*unstructured.Unstructured, error)

type interceptingClient struct {
	dynamic.Interface
	patch patchFunc
}

type interceptingResource struct {
	dynamic.NamespaceableResourceInterface
	patch patchFunc
}

func (c interceptingClient) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return interceptingResource{c.Interface.Resource(resource), c.patch}
}

func (r interceptingResource) Namespace(string) dynamic.ResourceInterface { return r }

func (r interceptingResource) Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (*unstructured.Unstructured, error) {
	return r.patch()
}

const podGroupYAML = `metadata: {name: job-%d, namespace: ns}, spec: {minMember: 2}`

func TestStatusWriterUsesControllerWorkers(t *testing.T) {
	const reservationYAML = `metadata: {name: r-%d}, spec: {ttl: 0s, owners: [{}], template: {spec: {containers: [{}]}}}`
	for _, test := range []struct {
		plugin, args, kind, yamlFormat string
		expectedInFlightCount          int64
	}{
		{Coscheduling, "", "PodGroup", podGroupYAML, 1},
		{Coscheduling, `{"controllerWorkers":3}`, "PodGroup", podGroupYAML, 3},
		{Reservation, `{"controllerWorkers":4}`, "Reservation", reservationYAML, 4},
	} {
		runWithFakeClock(t, test.plugin+test.args, func(t *testing.T) {
			fixture := newFixture(t, placetest.NewNode("node", "cpu=8"))
			for i := range 6 {
				fixture.UpsertCustomObject(test.kind, fmt.Sprintf(test.yamlFormat, i))
			}
			var inFlightCount atomic.Int64
			fixture.set.Client = interceptingClient{fixture.DynamicClient, func() (*unstructured.Unstructured, error) {
				inFlightCount.Add(1)
				<-t.Context().Done()
				return nil, t.Context().Err()
			}}
			require.NoError(t, fixture.enablePlugin(test.plugin, test.args))
			fixture.startPlugins()
			assert.Equal(t, test.expectedInFlightCount, inFlightCount.Load())
		})
	}
}

func TestStatusWriterLimitsPatchRate(t *testing.T) {
	// countPatches returns the number of patches of one PodGroup in two minutes, in which an
	// unlimited writer would send 240. No patch changes the stored status. Each one increases
	// the resourceVersion by 1, and other writers then increase it by otherWritesPerPatch.
	countPatches := func(t *testing.T, patchErr error, otherWritesPerPatch int64) int64 {
		fixture := newFixture(t)
		fixture.UpsertCustomObject("PodGroup", fmt.Sprintf(podGroupYAML, 0))
		client := fixture.GetCustomResourceClient("PodGroup", "ns")
		var patchCount atomic.Int64
		fixture.set.Client = interceptingClient{fixture.DynamicClient, func() (*unstructured.Unstructured, error) {
			version := 1 + patchCount.Add(1)*(1+otherWritesPerPatch)
			group, err := client.Get(t.Context(), "job-0", metav1.GetOptions{})
			if err != nil || patchErr != nil {
				return nil, errors.Join(err, patchErr)
			}
			group.SetResourceVersion(fmt.Sprint(version))
			_, err = client.Update(t.Context(), group, metav1.UpdateOptions{})
			group.SetResourceVersion(fmt.Sprint(version - otherWritesPerPatch))
			return group, err
		}}
		fixture.startPlugins(Coscheduling)
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		return patchCount.Load()
	}
	runWithFakeClock(t, "after errors", func(t *testing.T) {
		assert.InDelta(t, 9, countPatches(t, apierrors.NewServiceUnavailable("etcd is down"), 0), 2)
	})
	runWithFakeClock(t, "while another controller reverts the status", func(t *testing.T) {
		assert.InDelta(t, 10, countPatches(t, nil, 1), 2)
	})
	runWithFakeClock(t, "if the CRD prunes the status", func(t *testing.T) {
		assert.EqualValues(t, 1, countPatches(t, nil, 0))
	})
}
