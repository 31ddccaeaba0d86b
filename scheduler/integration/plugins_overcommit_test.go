package integration

import (
	"context"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/kallot/kallot/overcommit"
	"github.com/kallot/kallot/overcommit/agent"
	"github.com/kallot/kallot/plugins"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// startOvercommitter runs an Overcommitter with the shipped RBAC and webhook
// configuration, and returns once the API server calls its webhook for probeNodeName.
func startOvercommitter(t *testing.T, c *testcluster.Cluster, probeNodeName string) {
	readManifest := func(name string) []byte {
		text, err := os.ReadFile(testcluster.GetModuleFilePath("cmd/kallot-overcommitter/deploy/" + name))
		require.NoError(t, err)
		return text
	}
	c.CreateFromYAML(string(readManifest("rbac.yaml")))
	c.CreateFromYAML(string(readManifest("deployment.yaml")))
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = c.CreateToken("kube-system", "kallot-overcommitter")
	client := kubernetes.NewForConfigOrDie(config)
	c.WaitUntil(func() error { // authorization reads roles from a cache
		_, err := client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		return err
	})

	overcommitter, err := plugins.NewOvercommitter(client, dynamic.NewForConfigOrDie(config), overcommit.Args{})
	require.NoError(t, err)
	server, done := httptest.NewTLSServer(overcommitter), make(chan error)
	go func() { done <- overcommitter.Run(t.Context()) }()
	t.Cleanup(func() {
		server.Close()
		assert.NoError(t, <-done)
	})

	var webhook admissionv1.MutatingWebhookConfiguration
	require.NoError(t, yaml.UnmarshalStrict(readManifest("webhook.yaml"), &webhook))
	webhook.Webhooks[0].ClientConfig = admissionv1.WebhookClientConfig{
		URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
	}
	c.Create(&webhook)
	c.WaitUntil(func() error {
		if patchNodeStatus(t, c, probeNodeName, `{}`).Annotations["katalyst.kubewharf.io/original_capacity_cpu"] == "" {
			return errors.New("the webhook has not been called")
		}
		return nil
	})
}

func patchNodeStatus(t *testing.T, c *testcluster.Cluster, node, statusJSON string) *corev1.Node {
	patched, err := c.Client.CoreV1().Nodes().Patch(context.Background(), node, types.MergePatchType, []byte(`{"status":`+statusJSON+`}`), metav1.PatchOptions{}, "status")
	require.NoError(t, err)
	return patched
}

func newNodeAndOvercommitConfig(cpuOvercommitRatio string) (*corev1.Node, *overcommit.NodeOvercommitConfig) {
	node := testcluster.NewNode("node", "cpu=8")
	node.Labels[overcommit.LabelPool] = "pool"
	return node, &overcommit.NodeOvercommitConfig{
		TypeMeta:   newTypeMeta(overcommit.SchemeGroupVersion, "NodeOvercommitConfig"),
		ObjectMeta: metav1.ObjectMeta{Name: "config"},
		Spec: overcommit.NodeOvercommitConfigSpec{
			NodeOvercommitSelectorVal: "pool", ResourceOvercommitRatio: map[corev1.ResourceName]string{corev1.ResourceCPU: cpuOvercommitRatio},
		},
	}
}

func waitForNodeCPUs(c *testcluster.Cluster, node *corev1.Node, expectedCPUCount int64) {
	waitForValue(c, node, [2]int64{expectedCPUCount, expectedCPUCount}, func() [2]int64 {
		return [2]int64{node.Status.Allocatable.Cpu().Value(), node.Status.Capacity.Cpu().Value()}
	})
}

func TestOvercommitter(t *testing.T) {
	c := testcluster.New(t)
	node, config := newNodeAndOvercommitConfig("2")
	c.Create(node)
	startOvercommitter(t, c, node.Name)

	c.Create(config)
	waitForNodeCPUs(c, node, 16)
	assert.Equal(t, "2", node.Annotations["katalyst.kubewharf.io/cpu_overcommit_ratio"])
	waitForValue(c, config, []string{"node"}, func() []string { return config.Status.MatchedNodeList })

	for _, step := range []struct {
		writer, status string
		expected       int64
	}{
		{"the kubelet", `{"capacity":{"cpu":"8"},"allocatable":{"cpu":"8"}}`, 16},
		{"one that repeats the scaled size", `{"phase":"Running"}`, 16},
		{"the kubelet of a larger machine", `{"capacity":{"cpu":"12"},"allocatable":{"cpu":"12"}}`, 24},
	} {
		assert.Equal(t, step.expected, patchNodeStatus(t, c, node.Name, step.status).Status.Allocatable.Cpu().Value(), step.writer)
	}

	c.Delete(config)
	waitForNodeCPUs(c, node, 12)
}

func TestNodeOvercommitment(t *testing.T) {
	c := testcluster.New(t)
	node, config := newNodeAndOvercommitConfig("2")
	report := &agent.CustomNodeResource{
		TypeMeta:   newTypeMeta(agent.SchemeGroupVersion, "CustomNodeResource"),
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, Annotations: map[string]string{agent.AnnotationCPUManager: "static"}},
	}
	c.Create(node, config, report)
	startOvercommitter(t, c, node.Name)
	waitForNodeCPUs(c, node, 16)
	c.StartScheduler()

	// Whole CPUs of a Guaranteed pod are pinned. The node has 8 of them, not 16.
	first, second := testcluster.NewPod("first", "cpu=6", "memory=1Gi"), testcluster.NewPod("second", "cpu=4", "memory=1Gi")
	c.Create(first)
	c.WaitUntilBound(first)
	c.Create(second)
	c.WaitUntilUnschedulable(second, "overcommit")

	sharedCPUPod := testcluster.NewPod("shared", "cpu=3500m") // more than the node's remaining physical CPUs
	c.Create(sharedCPUPod)
	c.WaitUntilBound(sharedCPUPod)
	c.Delete(first)
	c.WaitUntilBound(second)
}
