package integration

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// getDeploymentTemplate returns the pod template of deploy/scheduler.yaml.
func getDeploymentTemplate(t *testing.T, c *testcluster.Cluster) corev1.PodTemplateSpec {
	var deployment appsv1.Deployment
	manifest := c.ReadManifests("deploy/scheduler.yaml")[0].(*unstructured.Unstructured)
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(manifest.Object, &deployment))
	return deployment.Spec.Template
}

// A rolling update stops the leader only after its successor has passed the readiness probe.
func TestStandbyPassesReadinessProbe(t *testing.T) {
	c := testcluster.New(t)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kallot-scheduler"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("leader"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro())},
	}
	pod := testcluster.NewPod("pod")
	c.Create(lease, testcluster.NewNode("node"), pod)
	standby := c.NewScheduler(func(config *configv1.KubeSchedulerConfiguration) { config.LeaderElection.LeaderElect = new(true) })
	standby.ReadinessPath = getDeploymentTemplate(t, c).Spec.Containers[0].ReadinessProbe.HTTPGet.Path
	standby.Start()

	c.Get(pod)
	require.Empty(t, pod.Spec.NodeName)
	c.Update(lease, func() { lease.Spec.HolderIdentity = nil })
	c.WaitUntilBound(pod)
}

func TestVersionFlag(t *testing.T) {
	if testing.Short() {
		t.Skip("links both commands")
	}
	for _, name := range []string{"kallot-scheduler", "kallot-overcommitter"} {
		program := filepath.Join(t.TempDir(), name)
		output, err := exec.CommandContext(t.Context(), "go", "build", "-tags=kube137", "-ldflags=-s -w", "-o", program, testcluster.GetModuleFilePath("cmd/"+name)).CombinedOutput()
		require.NoError(t, err, "%s", output)
		output, err = exec.CommandContext(t.Context(), program, "--version").CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Regexp(t, `^`+name+` \S+ \(.*Kubernetes v1\.37\.\d+, go1\..*\)\n$`, string(output))
	}
}
