package integration

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/scheduler/dra"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// benchmarkRunTimeout ends a run early. The rate is then computed from the pods bound so far.
const benchmarkRunTimeout = 20 * time.Second

// A benchmarkCase is a cluster and a queue of pods, each with one claim, or with none if
// Workload.Claim is nil.
type benchmarkCase struct {
	name string
	workload.Workload
	podCount int
	// headOfQueueRequest, if not nil, is the request of one more pod, at the head of the queue.
	headOfQueueRequest *resourceapi.DeviceRequest
}

func listBenchmarkCases() []benchmarkCase {
	findWorkload := func(name string) workload.Workload {
		all := workload.Ordinary()
		return all[slices.IndexFunc(all, func(w workload.Workload) bool { return w.Name == name })]
	}
	gpuWorkload := findWorkload("one-gpu")
	gpuWorkload.Hardware, gpuWorkload.Fill = []workload.Hardware{workload.GPUs(8)}, 0
	plainDeviceWorkload := workload.Workload{Nodes: 100, Hardware: []workload.Hardware{workload.Plain(31)}, Claim: func() *resourceapi.ResourceClaim {
		return workload.Claim("", newPlainDeviceRequest(1))
	}}
	return []benchmarkCase{
		{"gpus", gpuWorkload, 1000, nil},
		{"mig", findWorkload("mig-144"), 100, nil},
		{"cpus", findWorkload("cpus"), 100, nil},
		{"easy", plainDeviceWorkload, 300, nil},
		{"easy-after-infeasible", plainDeviceWorkload, 300, new(newPlainDeviceRequest(32))},
		{"no-claims", workload.Workload{Nodes: 100}, 1000, nil},
	}
}

// BenchmarkCluster alternates between kube-scheduler's default profile and kallot's to
// drain a queue, each time on a new control plane. Run it with -benchtime 1x.
// KALLOT_ROUNDS is the number of rounds, since -count would not interleave them. Pods with
// claims run with only the DRA plugin, with packing, and pods without claims with the
// shipped profile.
//
// It reports pods per second, from the scheduler's readiness to the last binding, and
// x-upstream, the ratio of those rates in one round. Per pod it reports the milliseconds at
// each extension point, the scheduler's CPU time and its API writes.
func BenchmarkCluster(b *testing.B) {
	roundCount, err := strconv.Atoi(cmp.Or(os.Getenv("KALLOT_ROUNDS"), "1"))
	require.NoError(b, err)
	for _, c := range listBenchmarkCases() {
		for round := range roundCount {
			name := fmt.Sprintf("workload=%s/nodes=%d/pods=%d/round=%d", c.name, c.Nodes, c.podCount, round)
			var upstreamRate float64
			b.Run(name+"/impl=upstream", func(b *testing.B) { upstreamRate = c.runBenchmark(b, testcluster.WithUpstreamDefaultProfile) })
			b.Run(name+"/impl=kallot", func(b *testing.B) {
				if rate := c.runBenchmark(b, c.configureKallotProfile); upstreamRate > 0 {
					b.ReportMetric(rate/upstreamRate, "x-upstream")
				}
			})
		}
	}
}

func (bc benchmarkCase) configureKallotProfile(config *configv1.KubeSchedulerConfiguration) {
	if bc.Claim != nil {
		testcluster.WithUpstreamDefaultProfile(config)
		config.Profiles[0].Plugins = newDefaultPluginsWithKallotDRA()
		testcluster.WithPluginArgs(dra.Name, "packing: true")(config)
	}
}

func (bc benchmarkCase) runBenchmark(b *testing.B, profile testcluster.SchedulerOption) (podsPerSecond float64) {
	for b.Loop() {
		b.StopTimer()
		c := bc.createCluster(b)
		bindTimes := watchBindings(b, c.Config, bc.podCount)
		scheduler := c.StartScheduler(profile)
		b.StartTimer()
		boundCount, elapsed := waitForBindings(bindTimes, bc.podCount)
		b.StopTimer()

		podsPerSecond = float64(boundCount) / elapsed.Seconds()
		b.ReportMetric(podsPerSecond, "pods/s")
		b.ReportMetric(float64(boundCount), "bound")
		for _, extensionPoint := range []string{"PreFilter", "Filter", "Score", "Reserve"} {
			seconds := fetchSchedulerMetricSum(b, scheduler, `scheduler_framework_extension_point_duration_seconds_sum{extension_point="`+extensionPoint+`"`)
			b.ReportMetric(1000*seconds/float64(boundCount), extensionPoint+"-ms/pod")
		}
		b.ReportMetric(1000*fetchSchedulerMetricSum(b, scheduler, "process_cpu_seconds_total")/float64(boundCount), "CPU-ms/pod")
		b.ReportMetric(countAPIWriteRequests(b, scheduler.FetchResponseBody("/metrics"))/float64(boundCount), "writes/pod")
		scheduler.Kill()
		require.Positive(b, boundCount)
		if bc.Claim != nil {
			require.GreaterOrEqual(b, c.verifyAndCountAllocatedDevices(), boundCount)
		}
		b.StartTimer()
	}
	// A run that timed out has done less work, so ns/op is not comparable.
	b.ReportMetric(0, "ns/op")
	return podsPerSecond
}

func (bc benchmarkCase) createCluster(b *testing.B) draCluster {
	hardware := workload.NewCluster(bc.Nodes, bc.Hardware...).Fill(bc.Fill, 1)
	hardware.AllocatedClaims = mergeAllocatedClaims(hardware.AllocatedClaims)
	c := createDRAClusterObjects(b, testcluster.NewWithDedicatedControlPlane(b), hardware)
	if bc.headOfQueueRequest != nil {
		c.createPodWithOneClaim("a-first", *bc.headOfQueueRequest) // The initial queue is sorted by name.
	}
	var claims []*resourceapi.ResourceClaim
	var pods []*corev1.Pod
	for i := range bc.podCount {
		if bc.Claim == nil {
			pods = append(pods, testcluster.NewPod(fmt.Sprint("pod-", i), "cpu=500m", "memory=1Gi"))
			continue
		}
		claim := bc.Claim()
		claim.Name = fmt.Sprint("pod-", i)
		claims, pods = append(claims, claim), append(pods, newPodWithClaims(claim.Name, claim))
	}
	testcluster.CreateAll(c.Cluster, claims)
	testcluster.CreateAll(c.Cluster, pods)
	return c
}

// mergeAllocatedClaims merges consecutive claims of one pool, to reduce set-up time.
func mergeAllocatedClaims(allocatedClaims []*resourceapi.ResourceClaim) (mergedClaims []*resourceapi.ResourceClaim) {
	var last *resourceapi.DeviceAllocationResult
	for _, claim := range allocatedClaims {
		devices := &claim.Status.Allocation.Devices
		if last != nil && len(last.Results) < resourceapi.AllocationResultsMaxSize && last.Results[0].Pool == devices.Results[0].Pool {
			last.Results = append(last.Results, devices.Results...)
		} else {
			mergedClaims, last = append(mergedClaims, claim), devices
		}
	}
	return mergedClaims
}

// watchBindings returns a channel that receives the time of each binding.
func watchBindings(b *testing.B, config *rest.Config, podCount int) <-chan time.Time {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	informer := coreinformers.NewFilteredPodInformer(kubernetes.NewForConfigOrDie(config), metav1.NamespaceAll, 0, nil,
		func(options *metav1.ListOptions) { options.FieldSelector = "spec.nodeName!=" })
	bindTimes := make(chan time.Time, podCount+1)
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { bindTimes <- time.Now() }})
	require.NoError(b, err)
	go informer.RunWithContext(b.Context())
	require.True(b, cache.WaitForCacheSync(b.Context().Done(), informer.HasSynced))
	return bindTimes
}

func waitForBindings(bindTimes <-chan time.Time, podCount int) (boundCount int, elapsed time.Duration) {
	start, timeout := time.Now(), time.After(benchmarkRunTimeout)
	for ; boundCount < podCount; boundCount++ {
		select {
		case bindTime := <-bindTimes:
			if bindTime.Before(start) { // The binding preceded the readiness check.
				start = bindTime
			}
			elapsed = bindTime.Sub(start)
		case <-timeout:
			return boundCount, time.Since(start)
		}
	}
	return boundCount, elapsed
}

var writeCountMetricPattern = regexp.MustCompile(`(?m)^rest_client_requests_total\{.*method="(?:POST|PUT|PATCH|DELETE)".*\} (\S+)$`)

func countAPIWriteRequests(b *testing.B, metrics []byte) (total float64) {
	for _, match := range writeCountMetricPattern.FindAllSubmatch(metrics, -1) {
		count, err := strconv.ParseFloat(string(match[1]), 64)
		require.NoError(b, err)
		total += count
	}
	require.Positive(b, total)
	return total
}
