package integration

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/scheduler/internal/command"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

func TestMain(m *testing.M) { testcluster.RunTestsOrScheduler(m, command.RunScheduler) }

// TestShippedConfiguration runs with leader election, and schedules a pod after a filter
// rejection and a failed binding.
func TestShippedConfiguration(t *testing.T) {
	c := testcluster.New(t)
	scheduler := c.StartScheduler(func(config *configv1.KubeSchedulerConfiguration) { config.LeaderElection.LeaderElect = new(true) })
	allowBinds := c.RejectBinds("pod")
	pod := testcluster.NewPod("pod", "cpu=4")
	c.Create(testcluster.NewNode("small", "cpu=2"), pod)
	c.WaitUntilUnschedulable(pod, "Insufficient cpu")
	c.Create(testcluster.NewNode("large"))
	c.WaitUntilUnschedulable(pod, testcluster.BindRejectionMessage)
	allowBinds()
	assert.Equal(t, "large", c.WaitUntilBound(pod))
	scheduler.Kill() // or it would create the lease again
	c.Delete(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "kallot-scheduler"}})
}

// TestDemo follows docs/kube-scheduler.md.
func TestDemo(t *testing.T) {
	c := testcluster.New(t)
	text, err := os.ReadFile(testcluster.GetModuleFilePath("demo.yaml"))
	require.NoError(t, err)
	c.Create(testcluster.NewNode("worker"))
	c.StartScheduler()
	c.CreateFromYAML(string(text))
	assert.Equal(t, "worker", c.WaitUntilBound(testcluster.NewPod("two-gpus")))
	c.WaitUntilUnschedulable(testcluster.NewPod("three-gpus"), "1 cannot allocate all claims. devices: on worker: claim default/three-gpus, request gpu needs 3 devices")
}
