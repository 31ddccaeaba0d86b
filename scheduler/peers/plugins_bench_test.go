package peers

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
	"github.com/kallot/kallot/placement/rules"
	"github.com/kallot/kallot/plugins"
	"github.com/kallot/kallot/scheduler/dra"
)

// startSchedulerWithProfile returns a real scheduler whose informers read server. It has the default
// profile if impl is "upstream", and otherwise the shipped one.
func startSchedulerWithProfile(t testing.TB, impl string, server *plugintest.Server) *kubeScheduler {
	return startSchedulerWithExtraConfig(t, impl, "", server)
}

// startSchedulerWithExtraConfig appends extraConfig to the configuration. The shipped one ends inside
// pluginConfig.
func startSchedulerWithExtraConfig(t testing.TB, impl, extraConfig string, server *plugintest.Server) *kubeScheduler {
	configuration := "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration"
	if impl != "upstream" {
		shipped, err := os.ReadFile("../config.yaml")
		require.NoError(t, err)
		configuration = string(shipped)
	}
	set := plugins.NewSet(rules.NewRegistry(featuregate.Default()))
	set.Client = server.DynamicClient
	registry := frameworkruntime.Registry{dra.Name: dra.NewFactoryWithSet(set)}
	for _, name := range plugins.Names() {
		registry[name] = set.Factory(name)
	}
	u := newKubeSchedulerWithClient(t, server.Client, configuration+extraConfig, scheduler.WithFrameworkOutOfTreeRegistry(registry))
	u.informers.Start(t.Context().Done())
	require.NoError(t, u.WaitForHandlersSync(t.Context()))
	require.NoError(t, u.Cache.UpdateSnapshot(discardLogger, u.snapshot))
	u.framework.RunPreFilterPlugins(t.Context(), framework.NewCycleState(), plugintest.NewRunningPod(0, 0)) // waits for the plugins' informers
	plugintest.WaitUntilProcessIsIdle()
	return u
}

// runOnUpstreamAndKallotProfiles runs a benchmark on the default profile and on the shipped one, each
// with a new fake server.
func runOnUpstreamAndKallotProfiles(b *testing.B, name string, newServer func(*testing.B) *plugintest.Server, run func(*testing.B, *kubeScheduler)) {
	for _, impl := range []string{"upstream", "kallot"} {
		b.Run(name+"/impl="+impl, func(b *testing.B) { run(b, startSchedulerWithProfile(b, impl, newServer(b))) })
	}
}

// runCycleAndUnreserve runs Filter and Score for pod, on the scheduler's default percentage of nodes,
// followed by Reserve and Unreserve. Like the scheduling queue, it passes the informer's
// copy of pod.
func runCycleAndUnreserve(b *testing.B, u *kubeScheduler, pod *corev1.Pod) {
	pod, err := u.informers.Core().V1().Pods().Lister().Pods(pod.Namespace).Get(pod.Name)
	require.NoError(b, err)
	state := framework.NewCycleState()
	result, err := u.SchedulePod(b.Context(), u.framework, state, newQueuedPodInfo(b, pod))
	require.NoError(b, err)
	require.NoError(b, u.framework.RunReservePluginsReserve(b.Context(), state, pod, result.SuggestedHost).AsError())
	u.framework.RunReservePluginsUnreserve(b.Context(), state, pod, result.SuggestedHost)
}

func newCycleBenchmark(pod *corev1.Pod) func(*testing.B, *kubeScheduler) {
	return func(b *testing.B, u *kubeScheduler) {
		runCycleAndUnreserve(b, u, pod) // compiles selectors
		b.ReportAllocs()
		for b.Loop() {
			runCycleAndUnreserve(b, u, pod)
		}
	}
}

func newQueuedPodInfo(t testing.TB, pod *corev1.Pod) *framework.QueuedPodInfo {
	info, err := framework.NewPodInfo(pod)
	require.NoError(t, err)
	return &framework.QueuedPodInfo{PodInfo: info}
}

// BenchmarkFrameworkPlugins measures the overhead of the shipped profile for a pod that
// requests only cpu and memory. The default profile reads none of the custom objects.
func BenchmarkFrameworkPlugins(b *testing.B) {
	cpuAndMemoryPod := placetest.NewPod("plain", "cpu=2,memory=1Gi")
	newServerFactory := func(nodeCount int, pluginsWithObjects ...string) func(*testing.B) *plugintest.Server {
		return func(b *testing.B) *plugintest.Server {
			return plugintest.NewPopulatedServer(b, nodeCount, pluginsWithObjects, cpuAndMemoryPod)
		}
	}
	for _, nodeCount := range []int{100, 5000} {
		formatCaseName := func(op, objects string) string {
			return fmt.Sprintf("op=%s/objects=%s/nodes=%d", op, objects, nodeCount)
		}
		runOnUpstreamAndKallotProfiles(b, formatCaseName("cycle", "none"), newServerFactory(nodeCount), newCycleBenchmark(cpuAndMemoryPod))
		runOnUpstreamAndKallotProfiles(b, formatCaseName("cycle", "all"), newServerFactory(nodeCount, plugins.Names()...), newCycleBenchmark(cpuAndMemoryPod))
	}
}

// BenchmarkFrameworkClaims times the cycle of a pod with one claim, without API server
// latency.
func BenchmarkFrameworkClaims(b *testing.B) {
	for _, c := range []struct {
		workload  string
		nodeCount int
	}{{"one-gpu", 100}, {"one-gpu", 5000}, {"gpu-nic-pairs", 500}, {"mig-144", 50}, {"bandwidth", 500}} {
		workloads := workload.Ordinary()
		w := workloads[slices.IndexFunc(workloads, func(w workload.Workload) bool { return w.Name == c.workload })]
		claim, pod := w.Claim(), placetest.NewPod("pod", "cpu=1", placetest.WithSpec("resourceClaims: [{name: devices, resourceClaimName: claim}]"))
		claim.Namespace, claim.Name = pod.Namespace, "claim"
		runOnUpstreamAndKallotProfiles(b, fmt.Sprintf("workload=%s/nodes=%d", c.workload, c.nodeCount), func(b *testing.B) *plugintest.Server {
			cluster, objects := w.Build(c.nodeCount, 1).Cluster, []runtime.Object{pod}
			for _, node := range cluster.Nodes {
				node.Status.Allocatable = placetest.ParseResources("cpu=32,pods=110")
				objects = append(objects, node)
			}
			for _, class := range cluster.Classes {
				objects = append(objects, class)
			}
			for _, slice := range cluster.Slices {
				objects = append(objects, slice)
			}
			for _, claim := range append(cluster.AllocatedClaims, claim) {
				claim.UID, claim.ResourceVersion = types.UID(claim.Name), "1"
				objects = append(objects, claim)
			}
			return plugintest.NewServer(b, objects...)
		}, newCycleBenchmark(pod))
	}
}
