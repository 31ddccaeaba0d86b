package benchmarks

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
	"github.com/kallot/kallot/plugins"
)

var (
	withExclusiveCPUs         = plugintest.WithLabel("koordinator.sh/qosClass", "LSR")
	withReservationOwnerLabel = plugintest.WithLabel("reserved", "true")
)

func newGangMemberPod(name string, minAvailable int) *corev1.Pod {
	pod := placetest.NewPod(name, "cpu=1,memory=1Gi")
	pod.Annotations = map[string]string{"gang.scheduling.koordinator.sh/name": "job", "gang.scheduling.koordinator.sh/min-available": fmt.Sprint(minAvailable)}
	return pod
}

// startPlugins enables the named plugins, and returns after their informers have synced
// and their initial status updates are written.
func startPlugins(b *testing.B, server *plugintest.Server, names ...string) *plugintest.Scheduler {
	s, set := plugintest.NewScheduler(server), plugins.NewSet(rules.NewRegistry(featuregate.Default()))
	set.Client = server.DynamicClient
	for _, name := range names {
		require.NoError(b, s.EnablePlugin(set.Factory(name), ""))
	}
	s.StartAndTakeSnapshot()
	s.NewCycle(plugintest.NewRunningPod(0, 0)).PreFilter() // waits for the informers
	plugintest.WaitUntilProcessIsIdle()
	return s
}

// timeSchedulingCycles runs pod from PreFilter over all nodes to Reserve on the node with
// the highest score, and then Unreserve. It returns the number of feasible nodes.
func timeSchedulingCycles(b *testing.B, s *plugintest.Scheduler, pod *corev1.Pod, nodeCount, workerCount int) (feasibleCount int) {
	b.ReportAllocs()
	for b.Loop() {
		c := s.NewCycle(pod)
		if status := c.PreFilter(); status != nil {
			b.Fatal(status)
		}
		feasible := c.FindFeasibleNodes(workerCount)
		if feasibleCount = len(feasible); feasibleCount == 0 {
			continue
		}
		scores := c.Score(workerCount, feasible)
		if status := c.Reserve(feasible[slices.Index(scores, slices.Max(scores))].Node().Name); status != nil {
			b.Fatal(status)
		}
		c.Unreserve()
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*nodeCount), "ns/node")
	return feasibleCount
}

// One plugin, its custom objects, and a pod to which its rule applies.
func BenchmarkPluginsAlone(b *testing.B) {
	const podRequests = "cpu=2,memory=1Gi"
	for _, c := range []struct {
		plugin string
		pod    *corev1.Pod
	}{
		{plugins.ElasticQuota, placetest.NewPod("pod", podRequests, plugintest.WithQuota(0))},
		{plugins.NodeOvercommitment, placetest.NewPod("pod", podRequests)},
		{plugins.LoadAwareScheduling, placetest.NewPod("pod", podRequests)},
		{plugins.Reservation, placetest.NewPod("pod", podRequests, withReservationOwnerLabel)},
		{plugins.NodeNUMAResource, placetest.NewPod("pod", podRequests, withExclusiveCPUs)},
		{plugins.DeviceShare, placetest.NewPod("pod", podRequests+",koordinator.sh/gpu=50")},
		{plugins.Coscheduling, newGangMemberPod("pod", 1)},
	} {
		for _, nodeCount := range []int{100, 5000} {
			b.Run(fmt.Sprintf("plugin=%s/nodes=%d/impl=kallot", c.plugin, nodeCount), func(b *testing.B) {
				s := startPlugins(b, plugintest.NewPopulatedServer(b, nodeCount, []string{c.plugin}, c.pod), c.plugin)
				require.Greater(b, timeSchedulingCycles(b, s, c.pod, nodeCount, 1), nodeCount/2)
			})
		}
	}
}

// All plugins are enabled. The cluster has none of their custom objects, all of
// them, or only NodeMetrics, which are fast to create.
func BenchmarkPluginsTogether(b *testing.B) {
	plain := placetest.NewPod("plain", "cpu=2,memory=1Gi")
	worker := placetest.NewPod("worker", "cpu=2,memory=1Gi,koordinator.sh/gpu=50", plugintest.WithQuota(0), withExclusiveCPUs)
	unschedulable := placetest.NewPod("unschedulable", "cpu=2,memory=1Gi,koordinator.sh/gpu=800")
	spread := placetest.NewPod("spread", "cpu=2,memory=1Gi", placetest.WithSpec(`topologySpreadConstraints:
		[{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: app-0}}}]`))
	for _, cluster := range []struct {
		objects   string
		nodeCount int
	}{{"none", 100}, {"none", 5000}, {"all", 100}, {"all", 5000}, {"load", 50000}} {
		b.Run(fmt.Sprintf("objects=%s/nodes=%d", cluster.objects, cluster.nodeCount), func(b *testing.B) {
			pluginsWithObjects := map[string][]string{"all": plugins.Names(), "load": {plugins.LoadAwareScheduling}}[cluster.objects]
			s := startPlugins(b, plugintest.NewPopulatedServer(b, cluster.nodeCount, pluginsWithObjects, plain, worker, unschedulable, spread), plugins.Names()...)
			runCycles := func(pod *corev1.Pod, workerCount int) {
				b.Run(fmt.Sprintf("op=%s/workers=%d/impl=kallot", pod.Name, workerCount), func(b *testing.B) {
					require.Equal(b, pod == unschedulable, timeSchedulingCycles(b, s, pod, cluster.nodeCount, workerCount) == 0)
				})
			}
			runCycles(plain, 1)
			node := findFirstFeasibleNode(b, s, plain)
			for _, pod := range []*corev1.Pod{plain, spread} {
				b.Run("op=one-node-"+pod.Name+"/impl=kallot", func(b *testing.B) { timeSingleNodeCycles(b, s, pod, node) })
			}
			b.Run("op=pod-event/impl=kallot", func(b *testing.B) { timePodEvents(b, s, cluster.nodeCount) })
			if cluster.objects != "all" {
				return
			}
			runCycles(plain, 16)
			runCycles(worker, 1)
			runCycles(worker, 16)
			runCycles(unschedulable, 1)
			runCycles(unschedulable, 16)
		})
	}
}

func findFirstFeasibleNode(b *testing.B, s *plugintest.Scheduler, pod *corev1.Pod) string {
	c := s.NewCycle(pod)
	require.Nil(b, c.PreFilter())
	return c.FindFeasibleNodes(1)[0].Node().Name
}

// timeSingleNodeCycles times the fixed cost of a scheduling cycle.
func timeSingleNodeCycles(b *testing.B, s *plugintest.Scheduler, pod *corev1.Pod, node string) {
	b.ReportAllocs()
	for b.Loop() {
		c := s.NewCycle(pod)
		if status := c.RunUntilReserved(node); status != nil {
			b.Fatal(status)
		}
		c.Unreserve()
	}
}

// timePodEvents times update events of running pods.
func timePodEvents(b *testing.B, s *plugintest.Scheduler, nodeCount int) {
	var pods []*corev1.Pod
	for i := range 1000 {
		pods = append(pods, plugintest.NewRunningPod(i*7919%min(nodeCount, plugintest.MaxNodesWithPods), i%plugintest.PodsPerNode))
	}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		old := pods[i%len(pods)]
		updated := *old
		s.PodEventHandler.OnUpdate(old, &updated)
	}
}

// The dry run of DefaultPreemption on one node: remove all pods, then reprieve them one at
// a time.
func BenchmarkPluginsDryRun(b *testing.B) {
	pod := placetest.NewPod("pod", "cpu=2,memory=1Gi")
	for _, nodeCount := range []int{100, 5000} {
		b.Run(fmt.Sprintf("nodes=%d/impl=kallot", nodeCount), func(b *testing.B) {
			server := plugintest.NewPopulatedServer(b, nodeCount, []string{plugins.LoadAwareScheduling}, pod)
			timePreemptionDryRuns(b, startPlugins(b, server, plugins.Names()...), pod, nodeCount)
		})
	}
}

func timePreemptionDryRuns(b *testing.B, s *plugintest.Scheduler, pod *corev1.Pod, nodeCount int) {
	victims := make([][]*corev1.Pod, 100)
	for i := range victims {
		for j := range plugintest.PodsPerNode {
			victims[i] = append(victims[i], plugintest.NewRunningPod(i*nodeCount/len(victims), j))
		}
	}
	base, feasibleCount := s.NewCycle(pod), 0
	require.Nil(b, base.PreFilter())
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		c, pods := base.CloneCycle(), victims[i%len(victims)]
		node := pods[0].Spec.NodeName
		for _, victim := range pods {
			c.SimulateRemovePod(victim)
		}
		c.Filter(node)
		for _, victim := range pods {
			c.SimulateAddPod(victim, node).Filter(node)
		}
		if c.Filter(node) == nil {
			feasibleCount++
		}
	}
	require.Positive(b, feasibleCount)
}

// Each gang member reserves one node and waits at Permit until the last member allows all.
func BenchmarkPluginsGang(b *testing.B) {
	for _, size := range []struct{ memberCount, nodeCount int }{{10, 100}, {100, 1000}, {1000, 5000}} {
		b.Run(fmt.Sprintf("members=%d/nodes=%d/impl=kallot", size.memberCount, size.nodeCount), func(b *testing.B) {
			var members []runtime.Object
			for i := range size.memberCount {
				members = append(members, newGangMemberPod(fmt.Sprint("member-", i), size.memberCount))
			}
			s := startPlugins(b, plugintest.NewPopulatedServer(b, size.nodeCount, nil, members...), plugins.Names()...)
			b.ReportAllocs()
			for b.Loop() {
				for i, member := range members {
					c := s.NewCycle(member.(*corev1.Pod))
					if status := c.RunUntilReserved(plugintest.FormatNodeName(i)); status != nil {
						b.Fatal(status)
					}
					if waits := c.Permit().IsWait(); waits != (i < size.memberCount-1) {
						b.Fatalf("member %d waits: %v", i, waits)
					}
				}
				b.StopTimer()
				for _, member := range members {
					s.PodEventHandler.OnDelete(member)
				}
				for _, member := range members {
					s.PodEventHandler.OnAdd(member, false)
				}
				b.StartTimer()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*size.memberCount), "ns/pod")
			require.Equal(b, "allowed", s.GetPermitDecision(members[0].(*corev1.Pod)))
		})
	}
}

// A ConfigFactory places a queue of pods, and then forgets all of them.
func BenchmarkPluginsConfigFactory(b *testing.B) {
	for _, size := range []struct{ podCount, nodeCount int }{{10, 100}, {1000, 5000}} {
		b.Run(fmt.Sprintf("pods=%d/nodes=%d/impl=kallot", size.podCount, size.nodeCount), func(b *testing.B) {
			var queue []runtime.Object
			for i := range size.podCount {
				queue = append(queue, placetest.NewPod(fmt.Sprint("pod-", i), fmt.Sprintf("cpu=%d,memory=1Gi", 1+i/100), placetest.WithSpec("schedulerName: custom")))
			}
			client := plugintest.NewPopulatedServer(b, size.nodeCount, nil, queue...).Client
			profile, err := rules.NewRegistry(featuregate.Default()).CompileProvider(placement.DefaultProvider)
			require.NoError(b, err)
			informerFactory, pods := informers.NewSharedInformerFactory(client, 0), plugins.NewPodInformer(client, 0)
			factory, err := plugins.NewConfigFactory(plugins.ConfigFactoryOptions{SchedulerName: "custom", Profile: profile, Informers: informerFactory, Pods: pods})
			require.NoError(b, err)
			informerFactory.Start(b.Context().Done())
			go pods.RunWithContext(b.Context())
			require.NoError(b, factory.WaitForSync(b.Context()))
			plugintest.WaitUntilProcessIsIdle()

			var outcome placement.Outcome
			b.ReportAllocs()
			for b.Loop() {
				outcome, err = factory.Schedule(b.Context(), placement.Options{NoHints: true})
				for _, result := range outcome.Results {
					factory.Forget(result.Pod)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*size.podCount), "ns/pod")
			require.NoError(b, err)
			require.True(b, outcome.AllPlaced() && len(outcome.Results) == size.podCount)
		})
	}
}
