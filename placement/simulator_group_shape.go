package placement

import (
	"cmp"
	"math/bits"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/topology"
)

// minSlotCountingLimit is the least number up to which a node's slots are counted. Counting beyond
// the size of a small group lets best fit tell a full node from an idle one, and lets
// groups of different sizes share cached counts.
const minSlotCountingLimit = 32

// A memberShape is the members of a request that have equal slots on every node.
type memberShape struct {
	key                   string
	memberPods            []*Pod
	levelsRequiringDomain []*Level
	slotCountingLimit     int
	firstMemberAttempt    *Attempt // of the first member
	// isUnresolvablyRejectedByAdmit is true if the members have no slot, whatever the node.
	isUnresolvablyRejectedByAdmit bool
	slots                         *shapeSlots
}

// assignShape sets member.shape. previous is the member before it in its subgroup, or nil.
// Comparing the two avoids an attempt for each replica.
func (r *topologySearchRequest) assignShape(member, previous *requestMember, levelsRequiringDomain []*Level) {
	if previous != nil && areReplicas(member.podWithoutColocation, previous.podWithoutColocation) {
		member.shape = previous.shape
		member.shape.memberPods = append(member.shape.memberPods, member.podWithoutColocation)
		return
	}
	shape := &memberShape{levelsRequiringDomain: levelsRequiringDomain, slotCountingLimit: max(minSlotCountingLimit, 1<<bits.Len(uint(len(r.memberByPod)-1)))}
	attempt, err := r.prepareMemberAttempt(r.cluster, member.podWithoutColocation)
	if err != nil {
		r.err = cmp.Or(r.err, err)
		return
	}
	shape.firstMemberAttempt = attempt
	_, rejection := shape.firstMemberAttempt.Admit()
	shape.isUnresolvablyRejectedByAdmit = rejection.Unresolvable && !r.ignoresAdmitRejection
	shape.key = r.encodeShapeKey(shape)
	if index := slices.IndexFunc(r.shapes, func(other *memberShape) bool { return other.key == shape.key }); index >= 0 {
		shape = r.shapes[index]
	} else {
		r.shapes = append(r.shapes, shape)
	}
	member.shape = shape
	shape.memberPods = append(shape.memberPods, member.podWithoutColocation)
}

// encodeShapeKey identifies the results of the steps that have a key. For other steps it
// has the fields of the pod that the standard rules read, if they differ between members. Those
// steps are evaluated for each group, so groups that differ only in them share the cached slots.
func (r *topologySearchRequest) encodeShapeKey(shape *memberShape) string {
	a := shape.firstMemberAttempt
	key := keys.New().AppendBools(r.usesJointAllocation, shape.isUnresolvablyRejectedByAdmit).AppendInts(int64(shape.slotCountingLimit), int64(len(shape.levelsRequiringDomain)))
	if r.usesJointAllocation {
		key = key.AppendInts(int64(len(r.memberByPod))) // a joint count is limited by the members
	}
	for _, level := range shape.levelsRequiringDomain {
		key = level.appendKey(key)
	}
	hasUncachedStep := false
	for i := range a.steps {
		if step := &a.steps[i]; step.limitsSlots() {
			key = step.appendKey(key, a, step.Key)
			hasUncachedStep = hasUncachedStep || step.Key == ""
		}
	}
	if hasUncachedStep && !r.haveEqualUncachedStepInputs() {
		spec := &a.Pod.Object.Spec
		fields := corev1.PodSpec{Affinity: spec.Affinity, TopologySpreadConstraints: spec.TopologySpreadConstraints, ResourceClaims: spec.ResourceClaims}
		encoded, _ := fields.Marshal() // no field of PodSpec can fail to marshal
		key = key.AppendStrings(a.Pod.Object.Namespace, string(encoded))
	}
	return key.String()
}

// haveEqualUncachedStepInputs reports whether all members agree on the fields that the standard rules
// read in steps without a key.
func (p *groupPlanner) haveEqualUncachedStepInputs() bool {
	if p.cachedHaveEqualUncachedStepInputs == nil {
		first := p.memberByPod[p.constraints.Pending[0]].podWithoutColocation.Object
		p.cachedHaveEqualUncachedStepInputs = new(!slices.ContainsFunc(p.constraints.Pending[1:], func(pod *Pod) bool {
			return !equalUncachedStepInputs(first, p.memberByPod[pod].podWithoutColocation.Object)
		}))
	}
	return *p.cachedHaveEqualUncachedStepInputs
}

func equalUncachedStepInputs(x, y *corev1.Pod) bool {
	return x.Namespace == y.Namespace && reflect.DeepEqual(x.Spec.Affinity, y.Spec.Affinity) &&
		reflect.DeepEqual(&x.Spec.ResourceClaims, &y.Spec.ResourceClaims) &&
		reflect.DeepEqual(&x.Spec.TopologySpreadConstraints, &y.Spec.TopologySpreadConstraints)
}

func (s *ruleSteps) limitsSlots() bool { return s.Filter != nil || s.Slots != nil }

func (l *Level) appendKey(key keys.Key) keys.Key {
	return key.AppendStrings(l.Name).AppendBools(l.DefaultsToSingleNodeDomain, l.GetDomain != nil).AppendInts(int64(len(l.LabelKeys))).AppendStrings(l.LabelKeys...)
}

// areReplicas reports whether a and b differ at most in their identity and in fields that
// no standard rule reads.
func areReplicas(a, b *Pod) bool {
	x, y := a.Object, b.Object
	return x.Spec.SchedulerName == y.Spec.SchedulerName && x.Spec.NodeName == y.Spec.NodeName &&
		a.priority == b.priority && slices.Equal(a.requests, b.requests) && slices.Equal(a.hostPorts, b.hostPorts) &&
		slices.Equal(x.Spec.SchedulingGates, y.Spec.SchedulingGates) &&
		equalExceptPodNameAndIndex(x.Labels, y.Labels) && equalExceptPodNameAndIndex(x.Annotations, y.Annotations) &&
		reflect.DeepEqual(x.Spec.NodeSelector, y.Spec.NodeSelector) && reflect.DeepEqual(&x.Spec.Tolerations, &y.Spec.Tolerations) &&
		equalUncachedStepInputs(x, y)
}

func areAllReplicas(pods []*Pod) bool {
	return !slices.ContainsFunc(pods[1:], func(pod *Pod) bool { return !areReplicas(pod, pods[0]) })
}

// equalExceptPodNameAndIndex compares labels or annotations, except those with a pod's index or name.
func equalExceptPodNameAndIndex(a, b map[string]string) bool {
	for key, value := range a {
		if other, ok := b[key]; !ok || other != value && !strings.HasSuffix(key, "index") && !strings.HasSuffix(key, "pod-name") {
			return false
		}
	}
	return len(a) == len(b)
}

// withSlotLimitingSteps returns an attempt with the steps of a that limit slots and for which
// isSelected is true. It is only for counting slots.
func (a *Attempt) withSlotLimitingSteps(isSelected func(*ruleSteps) bool) *Attempt {
	selected := &Attempt{Cluster: a.Cluster, Pod: a.Pod}
	for i := range a.steps {
		if step := &a.steps[i]; step.limitsSlots() && isSelected(step) {
			selected.steps = append(selected.steps, *step)
		}
	}
	return selected
}

// findJointAllocatorRuleIndex returns the index of the first JointAllocator among the rules of a, or -1.
func (a *Attempt) findJointAllocatorRuleIndex() int {
	for i := range a.steps {
		if _, ok := a.Cluster.rules[a.steps[i].ruleIndex].(JointAllocator); ok {
			return a.steps[i].ruleIndex
		}
	}
	return -1
}

func (r *topologySearchRequest) canAllocateJointly() bool {
	return len(r.memberByPod) > 1 && slices.ContainsFunc(r.shapes, func(shape *memberShape) bool { return shape.firstMemberAttempt.findJointAllocatorRuleIndex() >= 0 })
}

// allocateJointly returns the result of the first JointAllocator of c that has one, or nil.
func (r *topologySearchRequest) allocateJointly(c *Cluster, pods []*Pod, node *Node) func(*Attempt) {
	// The members of the lowest priority yield to the most nominees.
	lowestPriorityShape := slices.MaxFunc(r.shapes, func(a, b *memberShape) int {
		return a.firstMemberAttempt.plannedObjects.Len() - b.firstMemberAttempt.plannedObjects.Len()
	})
	for _, allocator := range iterateRulesImplementing[JointAllocator](c) {
		if apply := allocator.AllocateJointly(r.ctx, pods, node, lowestPriorityShape.firstMemberAttempt.plannedObjects); apply != nil {
			return apply
		}
	}
	return nil
}

// countSlots returns the slots of shape on node under the steps of a. otherReservedMembers are the
// members that a's cluster has on node in addition to those of r.cluster.
func (r *topologySearchRequest) countSlots(a *Attempt, shape *memberShape, node *Node, limit int, otherReservedMembers []*Pod) int {
	count, _ := a.CountSlots(node, limit)
	if !r.usesJointAllocation || count+len(otherReservedMembers) == 0 || count >= len(shape.memberPods) {
		return count
	}
	allocatorRuleIndex := a.findJointAllocatorRuleIndex()
	if allocatorRuleIndex < 0 {
		return count
	}
	limit, _ = a.withSlotLimitingSteps(func(step *ruleSteps) bool { return step.ruleIndex != allocatorRuleIndex }).CountSlots(node, min(limit, len(shape.memberPods)))
	for count < limit && r.allocateJointly(r.cluster, slices.Concat(otherReservedMembers, shape.memberPods[:count+1]), node) != nil {
		count++
	}
	return count
}

// countSlotsWithOtherShapes implements topology.Request.CountRemainingSlots.
func (r *topologySearchRequest) countSlotsWithOtherShapes(nodeName, shapeKey string, counts []topology.ShapeCount) (count int) {
	var others []*Pod
	for _, other := range counts {
		others = append(others, r.findShape(other.Shape).memberPods[:other.Count]...)
	}
	shape, nodeIndex := r.findShape(shapeKey), r.cluster.Node(nodeName).index
	r.evaluateWithMembersReserved(others, nodeIndex, shape.memberPods[0], func(a *Attempt, node *Node) {
		count = r.countSlots(a, shape, node, int(shape.slots.countsInTree[nodeIndex]), others)
	})
	return count
}

func (r *topologySearchRequest) findShape(key string) *memberShape {
	return r.shapes[slices.IndexFunc(r.shapes, func(shape *memberShape) bool { return shape.key == key })]
}

// evaluateWithMembersReserved reserves pods on a node of r.slotCountingFork. If they fit, it calls
// evaluate with an attempt for evaluatedPod. It then releases them.
func (r *topologySearchRequest) evaluateWithMembersReserved(pods []*Pod, nodeIndex int, evaluatedPod *Pod, evaluate func(*Attempt, *Node)) {
	if r.slotCountingFork == nil {
		r.slotCountingFork = r.cluster.Fork()
	}
	c := r.slotCountingFork
	var applyJointAllocation func(*Attempt)
	if r.usesJointAllocation {
		applyJointAllocation = r.allocateJointly(c, pods, c.NodeAt(nodeIndex))
	}
	for _, pod := range pods {
		a, err := r.prepareMemberAttempt(c, pod)
		if err != nil {
			return // verification reports it
		}
		if _, rejection := a.filterAndReserveNode(c.NodeAt(nodeIndex), applyJointAllocation); rejection.Refused() {
			r.hasReachedSearchLimit = r.hasReachedSearchLimit || rejection.IsUnknown()
			return
		}
		defer a.Release()
	}
	if a, err := r.prepareMemberAttempt(c, evaluatedPod); err == nil {
		evaluate(a, c.NodeAt(nodeIndex))
	}
}

// filterAndReserveNode filters node and then reserves it. applyJointAllocation may be nil.
func (a *Attempt) filterAndReserveNode(node *Node, applyJointAllocation func(*Attempt)) (rule string, rejection Reason) {
	if rule, rejection := a.Filter(node); rejection.Refused() {
		return rule, rejection
	}
	if applyJointAllocation != nil {
		applyJointAllocation(a)
	}
	return a.Reserve(node)
}
