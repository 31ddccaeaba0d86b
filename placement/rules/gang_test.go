package rules

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
)

// setGangMembership makes pod a member of a gang. annotationKeysAndValues lists additional annotations as key,
// value, ...
func setGangMembership(pod *corev1.Pod, gangName string, minMembers int, annotationKeysAndValues ...string) *corev1.Pod {
	pod.UID, pod.Annotations = types.UID(pod.Name), map[string]string{gang.AnnotationName: gangName, gang.AnnotationMinAvailable: fmt.Sprint(minMembers)}
	for i := 0; i < len(annotationKeysAndValues); i += 2 {
		pod.Annotations[annotationKeysAndValues[i]] = annotationKeysAndValues[i+1]
	}
	return pod
}

func newGangPods(name string, size, minMembers int, cpuCount int64, annotationKeysAndValues ...string) (pods []runtime.Object) {
	for i := range size {
		pods = append(pods, setGangMembership(newNUMAPod(fmt.Sprint(name, i), cpuCount), name, minMembers, annotationKeysAndValues...))
	}
	return pods
}

// formatResultNodeNames returns the node of each result, or "-".
func formatResultNodeNames(results []placement.Result) (nodes string) {
	for _, result := range results {
		nodes += result.Node + strings.Repeat("-", 1-len(result.Node))
	}
	return nodes
}

func placeWithSelection(t *testing.T, selection placement.Selection, options placement.Options, objects ...runtime.Object) []placement.Result {
	t.Helper()
	profile, err := NewRegistry(featuregate.Default()).Compile(selection)
	require.NoError(t, err)
	c, err := placement.NewCluster(profile)
	require.NoError(t, err)
	pending, err := c.Load(objects, time.Time{})
	require.NoError(t, err)
	return placement.NewSimulator(c).Place(t.Context(), pending, options).Results
}

func TestGangOutcomes(t *testing.T) {
	gangGroupAnnotation := []string{gang.AnnotationGroups, `["ns/x","ns/y"]`}
	for name, row := range map[string]struct {
		pods                             []runtime.Object
		expectedNodes, expectedRejection string
	}{
		"all fit":                                {newGangPods("x", 4, 4, 4), "aaaa", ""},
		"the surplus waits":                      {newGangPods("x", 5, 3, 4), "aaaa-", "Insufficient cpu"},
		"too few members":                        {newGangPods("x", 2, 3, 4), "--", "2 of 3 members exist"},
		"infeasible":                             {newGangPods("x", 3, 3, 6), "---", "at most 2 of the 3"},
		"NonStrict":                              {newGangPods("x", 3, 3, 6, gang.AnnotationMode, "NonStrict"), "---", "Insufficient cpu"},
		"two competing gangs":                    {slices.Concat(newGangPods("x", 3, 3, 4), newGangPods("y", 2, 2, 4)), "aaa--", "at most 1 of the 2"},
		"minimums go first":                      {slices.Concat(newGangPods("x", 4, 3, 4, gangGroupAnnotation...), newGangPods("y", 1, 1, 4, gangGroupAnnotation...)), "aaa-a", ""},
		"a gang is missing":                      {newGangPods("x", 1, 1, 4, gangGroupAnnotation...), "-", "gang ns/y: no PodGroup"},
		"a surplus member replaces a failed one": {append([]runtime.Object{setGangMembership(newNUMAPod("huge", 99), "x", 2)}, newGangPods("x", 2, 2, 4)...), "-aa", ""},
		"an invalid member fails":                {append(newGangPods("x", 1, 1, 4, gang.AnnotationMode, "strict"), newNUMAPod("other", 4)), "-a", ""},
	} {
		t.Run(name, func(t *testing.T) {
			results := placeObjects(t, placement.Options{}, append(row.pods, newNUMANode("a"))...)
			require.Equal(t, row.expectedNodes, formatResultNodeNames(results))
			if row.expectedRejection != "" {
				require.Contains(t, results[len(results)-1].Refusal.String(), row.expectedRejection)
			}
		})
	}
}

// setPriorityAndNode sets the priority and the node, which may be "", of pods.
func setPriorityAndNode(priority int32, node string, pods []runtime.Object) []runtime.Object {
	for _, pod := range pods {
		spec := &pod.(*corev1.Pod).Spec
		spec.Priority, spec.NodeName = &priority, node
	}
	return pods
}

func TestGangSurplusOfHigherPriorityIsTriedLast(t *testing.T) {
	gangGroupAnnotation := []string{gang.AnnotationGroups, `["ns/x","ns/y"]`}
	objects := slices.Concat(setPriorityAndNode(9, "", newGangPods("x", 4, 2, 4, gangGroupAnnotation...)), newGangPods("y", 1, 1, 4, gangGroupAnnotation...))
	require.Equal(t, "aaa-a", formatResultNodeNames(placeObjects(t, placement.Options{}, append(objects, newNUMANode("a"))...)))
}

func TestGangReplacementPrecedesSurplusOfAnotherGang(t *testing.T) {
	gangGroupAnnotation := []string{gang.AnnotationGroups, `["ns/x","ns/y"]`}
	objects := slices.Concat(newGangPods("x", 4, 1, 4, gangGroupAnnotation...), newGangPods("y", 2, 1, 4, gangGroupAnnotation...))
	objects[4].(*corev1.Pod).Spec.NodeSelector = map[string]string{"no": "node"}
	require.Equal(t, "aaa--a", formatResultNodeNames(placeObjects(t, placement.Options{}, append(objects, newNUMANode("a"))...)))
}

func TestGangUpperBoundIsComputedWhenFirstNodeAllowsNoPods(t *testing.T) {
	full := newNUMANode("a")
	full.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("0")
	results := placeObjects(t, placement.Options{}, append(newGangPods("x", 3, 3, 6), full, newNUMANode("b"))...)
	require.Contains(t, results[0].Refusal.String(), "at most 2 of the 3")
}

func TestGangRetriesWithDisplacedMembersFirst(t *testing.T) {
	for _, mode := range []string{"Strict", "NonStrict"} {
		objects := []runtime.Object{newNUMANode("a"), newNUMANode("b"), newNUMANode("c")}
		for i, cpuCount := range []int64{8, 8, 16, 16} {
			objects = append(objects, setGangMembership(newNUMAPod(fmt.Sprint("p", i), cpuCount), "x", 4, gang.AnnotationMode, mode))
		}
		require.Equal(t, "ccba", formatResultNodeNames(placeObjects(t, placement.Options{}, objects...)), mode)
	}
}

func TestGangUpperBoundUsesOnlyEnforcedLimits(t *testing.T) {
	objects := append(newGangPods("x", 3, 3, 6), newNUMANode("a"))
	scoreOnly := placement.Selection{Predicates: []string{"Coscheduling"}, Priorities: map[string]int64{"NodeResourcesFit": 1}}
	require.Equal(t, "aaa", formatResultNodeNames(placeWithSelection(t, scoreOnly, placement.Options{}, objects...)))

	pod := setGangMembership(newNUMAPod("p", 1), "x", 1)
	pod.Spec.Containers[0].Resources.Requests["example.com/nic"] = resource.MustParse("1")
	objects = append(newNICClassSliceAndTemplate(), newNUMANode("a"), pod)
	objects[0].(*resourceapi.DeviceClass).Spec.ExtendedResourceName = new("example.com/nic")
	require.Equal(t, "a", formatResultNodeNames(placeObjects(t, placement.Options{}, objects...)), "devices supply what the node does not list")
}

func TestGangTimesOutWithTheClusterClock(t *testing.T) {
	c, err := NewCluster()
	require.NoError(t, err)
	start := time.Unix(1e9, 0)
	pods, err := c.Load(append(newGangPods("x", 2, 2, 1), newNUMANode("a")), start)
	require.NoError(t, err)
	for _, pod := range pods {
		require.NoError(t, c.Set(pod))
	}
	a, err := c.Prepare(t.Context(), pods[0])
	require.NoError(t, err)
	a.Reserve(c.Node("a"))
	_, permitResult := a.Permit()
	c.Advance(start.Add(permitResult.Timeout))
	rule, _ := placement.RuleOf[*gangRule](c)
	require.Contains(t, rule.ledger.Why("x1").String(), "member x0 failed: timed out")
}

// newNICClassSliceAndTemplate returns a DeviceClass, two devices on node a, and a template for one
// device.
func newNICClassSliceAndTemplate() []runtime.Object {
	request := resourceapi.DeviceRequest{Name: "nic", Exactly: &resourceapi.ExactDeviceRequest{
		DeviceClassName: "nic", AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: 1,
	}}
	return []runtime.Object{
		&resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "nic"}},
		&resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: "nics"}, Spec: resourceapi.ResourceSliceSpec{
			Driver: "example.com", NodeName: new("a"), Pool: resourceapi.ResourcePool{Name: "a", ResourceSliceCount: 1},
			Devices: []resourceapi.Device{{Name: "nic0"}, {Name: "nic1"}},
		}},
		&resourceapi.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "nic"}, Spec: resourceapi.ResourceClaimTemplateSpec{
			Spec: resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{request}}},
		}},
	}
}

// newAllRulesClusterObjects returns a node on which two newWorkerPod pods exhaust every
// ledger: the DRA devices, the CPUs and GPUs of both zones, the quota and both
// reservations.
func newAllRulesClusterObjects(t *testing.T) []runtime.Object {
	node, device := newDeviceNode("a")
	// NodeResourcesFit must not be the rule that rejects a third worker.
	node.Status.Allocatable["cpu"], node.Status.Allocatable[deviceshare.ResourceGPU] = resource.MustParse("64"), resource.MustParse("1600")
	limit := corev1.ResourceList{"cpu": resource.MustParse("16")}
	objects := append(newNICClassSliceAndTemplate(), node, device, newTopologyReport(t, "a"),
		&quota.ElasticQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "team"}, Spec: quota.ElasticQuotaSpec{Min: limit, Max: limit}})
	for _, name := range []string{"r0", "r1"} {
		objects = append(objects, newTestReservation(name, 8, "a"))
	}
	return objects
}

func newWorkerPod(name string) *corev1.Pod {
	pod := newDevicePod(name, 8, 200)
	pod.UID = types.UID(name)
	pod.Labels[quota.LabelName] = "team"
	pod.Labels["owner"] = "yes"
	pod.Annotations = map[string]string{reservation.AnnotationAffinity: "{}"}
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "nic", ResourceClaimTemplateName: new("nic")}}
	return pod
}

// placeTwoWorkers places two workers that need all of newAllRulesClusterObjects, and returns
// their allocations.
func placeTwoWorkers(t *testing.T, c *placement.Cluster) (allocations []string) {
	t.Helper()
	outcome := placement.NewSimulator(c).Place(t.Context(), []*corev1.Pod{newWorkerPod("probe0"), newWorkerPod("probe1")}, placement.Options{})
	for _, result := range outcome.Results {
		require.NoError(t, result.Err)
		require.Equal(t, "a", result.Node, result.Refusal)
		for _, key := range []string{numa.AnnotationResourceStatus, deviceshare.AnnotationAllocated, reservation.AnnotationAllocated} {
			require.NotEmpty(t, result.Annotations[key], key)
			allocations = append(allocations, result.Annotations[key])
		}
		claimIndex := slices.IndexFunc(result.Written, func(obj runtime.Object) bool { _, ok := obj.(*resourceapi.ResourceClaim); return ok })
		allocations = append(allocations, result.Written[claimIndex].(*resourceapi.ResourceClaim).Status.Allocation.Devices.Results[0].Device)
	}
	return allocations
}

// The first member reserves resources in every ledger, and each rule in turn rejects
// the second. Afterwards two other pods must get the same allocations as on a new
// cluster, which are all of its resources.
func TestFailedGangReleasesAllResources(t *testing.T) {
	loadCluster := func() *placement.Cluster {
		c, err := NewCluster()
		require.NoError(t, err)
		_, err = c.Load(newAllRulesClusterObjects(t), time.Time{})
		require.NoError(t, err)
		return c
	}
	expected := placeTwoWorkers(t, loadCluster())
	getRequests := func(pod *corev1.Pod) corev1.ResourceList { return pod.Spec.Containers[0].Resources.Requests }
	for rule, makePodUnschedulable := range map[string]func(*corev1.Pod){
		"NodeAffinity": func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"no": "node"} },
		"DynamicResources": func(pod *corev1.Pod) {
			pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: "more", ResourceClaimTemplateName: new("nic")})
		},
		"NodeNUMAResource": func(pod *corev1.Pod) {
			pod.Annotations[numa.AnnotationTopologySpec] = `{"numaTopologyPolicy":"BestEffort"}`
		},
		"DeviceShare":  func(pod *corev1.Pod) { getRequests(pod)[deviceshare.ResourceGPU] = resource.MustParse("300") },
		"ElasticQuota": func(pod *corev1.Pod) { getRequests(pod)["cpu"] = resource.MustParse("10") },
		"Reservation":  func(pod *corev1.Pod) { pod.Annotations[reservation.AnnotationAffinity] = `{"name":"r0"}` },
	} {
		newMembers := func(mode gang.Mode) (pods []*corev1.Pod) {
			for _, name := range []string{"first", "second"} {
				pods = append(pods, setGangMembership(newWorkerPod(name), "x", 2, reservation.AnnotationAffinity, "{}", gang.AnnotationMode, string(mode)))
			}
			pods[0].Annotations[reservation.AnnotationAffinity] = `{"name":"r0"}`
			makePodUnschedulable(pods[1])
			return pods
		}
		for _, mode := range []gang.Mode{gang.Strict, gang.NonStrict} {
			t.Run(fmt.Sprint(rule, "/", mode, "/simulator"), func(t *testing.T) {
				c := loadCluster()
				results := placement.NewSimulator(c).Place(t.Context(), newMembers(mode), placement.Options{}).Results
				require.Equal(t, "--", formatResultNodeNames(results))
				require.Empty(t, results[0].Annotations)
				require.NotEmpty(t, results[0].Refusal.String())
				require.Equal(t, expected, placeTwoWorkers(t, c))
			})
		}
		// A live scheduler does not revert a fork, so every rule's Release must free
		// its resources.
		t.Run(rule+"/released", func(t *testing.T) {
			c, pods := loadCluster(), newMembers(gang.Strict)
			gangRule, _ := placement.RuleOf[*gangRule](c)
			var rejected []types.UID
			gangRule.OnGangActions(func(actions gang.Actions) { rejected = append(rejected, actions.Reject...) })
			require.NoError(t, c.Set(pods[0]))
			require.NoError(t, c.Set(pods[1]))
			first, err := c.Prepare(t.Context(), pods[0])
			require.NoError(t, err)
			_, rejection := first.Reserve(c.Node("a"))
			require.False(t, rejection.Refused(), rejection)
			_, permitResult := first.Permit()
			require.Equal(t, placement.Wait, permitResult.Action)

			second, err := c.Prepare(t.Context(), pods[1])
			require.NoError(t, err)
			rejectingRule, rejection := second.Admit()
			if !rejection.Refused() {
				rejectingRule, rejection = second.Filter(c.Node("a"))
			}
			if rule == "DeviceShare" && rejectingRule == "NodeNUMAResource" { // The zones are chosen for the devices too.
				require.Contains(t, rejection.Code, "Devices")
			} else {
				require.Equal(t, rule, rejectingRule, rejection)
			}
			_, permitResult = second.Fail(rejection)
			require.Equal(t, placement.Abandon, permitResult.Action)
			require.Equal(t, []types.UID{"first"}, rejected)
			first.Release()
			require.Equal(t, expected, placeTwoWorkers(t, c))
		})
	}
}
