package rules

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/churn"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// A churnRun replaces objects of a stress cluster by objects with new names, so that state
// which outlives its object accumulates.
type churnRun struct {
	*stressRun
	// objectsByReplacementKey has the objects that the next replacement with each key removes.
	objectsByReplacementKey map[string][]runtime.Object
	// objectEventCount counts the objects that were set, placed or removed.
	objectEventCount int
}

func (r *churnRun) removeObjects(replacementKey string) {
	c := r.simulator.Cluster()
	for _, obj := range r.objectsByReplacementKey[replacementKey] {
		c.Remove(obj)
		if pod, ok := obj.(*corev1.Pod); ok {
			for _, claim := range r.checker.claimsByPod[pod.UID] {
				c.Remove(claim)
			}
			delete(r.checker.claimsByPod, pod.UID)
		}
	}
	r.objectEventCount += len(r.objectsByReplacementKey[replacementKey])
	delete(r.objectsByReplacementKey, replacementKey)
}

func (r *churnRun) addObjects(replacementKey string, objects ...runtime.Object) {
	for _, obj := range objects {
		require.NoError(r.t, r.simulator.Cluster().Set(obj))
	}
	r.objectsByReplacementKey[replacementKey] = append(r.objectsByReplacementKey[replacementKey], objects...)
	r.objectEventCount += len(objects)
}

// replaceWorkload places a new workload, or leaves its first pod pending as a nominee.
func (r *churnRun) replaceWorkload(replacementKey, name string) {
	r.removeObjects(replacementKey)
	pods := r.newWorkload(name)
	if r.random.IntN(4) == 0 {
		r.addObjects(replacementKey, placetest.DecodeObject[policyv1.PodDisruptionBudget](fmt.Sprintf(
			"metadata: {namespace: %s, name: %s}, spec: {selector: {matchLabels: {app: %[2]s}}}, status: {disruptionsAllowed: 1}", pods[0].Namespace, name)))
	}
	if pods[0].Annotations[gang.AnnotationName] == "" && r.random.IntN(10) == 0 {
		pods[0].Status.NominatedNodeName = r.random.PickName("n", stressNodeCount)
		r.addObjects(replacementKey, pods[0])
		r.eventCounts["nominee"]++
		return
	}
	for _, pod := range pods {
		r.objectsByReplacementKey[replacementKey] = append(r.objectsByReplacementKey[replacementKey], pod)
	}
	r.objectEventCount += len(pods)
	r.recordOutcome(r.simulator.Place(r.t.Context(), pods, placement.Options{Preempt: true, NoHints: true}))
	r.log = nil
}

// replaceNode replaces a node, its rack, its devices, its load or CPU policy report and its reservation. The
// workloads that have a pod on the old node are removed whole.
func (r *churnRun) replaceNode(replacementKey, name string) {
	if objects := r.objectsByReplacementKey[replacementKey]; objects != nil {
		oldName := objects[0].(*corev1.Node).Name
		for _, pod := range slices.Clone(r.simulator.Cluster().Node(oldName).Pods()) {
			r.removeWorkload(pod.Object.Labels["app"])
		}
		delete(r.checker.reservedCPUsByNode, oldName)
		delete(r.checker.maxPinnedCPUsByNode, oldName)
	}
	r.removeObjects(replacementKey)
	node, gpus := newDeviceNode(name)
	node.Labels = map[string]string{corev1.LabelHostname: name, "rack": name}
	nodeReservation := newTestReservation(name, 2, name)
	nodeReservation.Spec.AllocateOnce = new(false)
	r.checker.reservedCPUsByNode[name] = 2
	loadOrCPUPolicyReport := r.configureNodeAndBuildLoadOrCPUPolicyReport(node)
	r.addObjects(replacementKey, node, gpus, loadOrCPUPolicyReport, newTopologyReport(r.t, name), newSingleGPUSlice(name, "nodeName: "+name, "new"), nodeReservation)
}

func (r *churnRun) replaceRandomObjects() {
	name := fmt.Sprint("object", r.objectEventCount)
	switch r.random.IntN(20) {
	case 0:
		r.replaceNode(r.random.PickName("node", 3), name)
	case 1:
		r.removeObjects("quota")
		r.addObjects("quota", &quota.ElasticQuota{
			ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: name},
			Spec:       quota.ElasticQuotaSpec{Min: newCPUResourceList(1), Max: newCPUResourceList(2)},
		})
	default:
		r.replaceWorkload(r.random.PickName("workload", 30), name)
	}
}

// restartOnForkWithEmptyCaches continues on a fork, with a simulator whose caches are empty.
func (r *churnRun) restartOnForkWithEmptyCaches() {
	r.simulator = placement.NewSimulator(r.simulator.Cluster().Fork())
}

func TestChurnWithAllRulesDoesNotLeak(t *testing.T) {
	const warmUpEventCount = 2000 // populates objectsByReplacementKey
	r := &churnRun{stressRun: newStressRun(t, stressOptions{seed: 1, enablesLoadAwareAndOvercommit: true}, map[string]int{}), objectsByReplacementKey: map[string][]runtime.Object{}}
	for r.objectEventCount < warmUpEventCount {
		r.replaceRandomObjects()
	}
	r.restartOnForkWithEmptyCaches()
	baselineHeap := churn.MeasureLiveHeap()
	for event := range churn.IterateEventsWithReaders(t, 6000) {
		if r.objectEventCount <= warmUpEventCount+event {
			r.replaceRandomObjects()
		}
		if event%500 == 0 {
			require.NoError(t, r.checker.checkClusterInvariants(r.simulator.Cluster()), "event %d", event)
		}
	}
	baselineHeap.AssertGrowthBelow(t, 8<<20, r) // the caches are bounded, and reference removed objects
	r.restartOnForkWithEmptyCaches()
	baselineHeap.AssertGrowthBelow(t, 256<<10, r)
	for _, event := range []string{"nominee", "victim", "claim", "rejection"} {
		require.Positive(t, r.eventCounts[event], event)
	}
}
