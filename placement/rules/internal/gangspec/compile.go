package gangspec

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/gang/networktopology"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/placement"
)

// GetTopologyGroupName names the group with which pod must be planned. It returns "" if pod has
// no topology input.
func (c *Catalog) GetTopologyGroupName(pod *corev1.Pod) string {
	id, hasGang := gang.IDOf(pod)
	if !hasGang {
		return getKueueWorkloadKindAndName(pod)
	}
	if group, ok := c.nativeGroups.Get(nativeGroupKey{id: id}); ok {
		root, _ := c.findHighestExistingAncestor(group) // Compile reports an error.
		return cmp.Or(root, group).String()
	}
	if c.hasNetworkTopologySpec(id, pod) || hasKueueTopologyAnnotations(pod) {
		return id.String()
	}
	return ""
}

func (c *Catalog) hasNetworkTopologySpec(id gang.ID, pod *corev1.Pod) bool {
	return pod.Annotations[networktopology.AnnotationSpec] != "" || c.getNetworkTopologySpec(id) != nil
}

// ListIgnoredInputs describes the topology inputs of pod that have no effect: those of a
// format after the first that is present, and those that need a gang.
func (c *Catalog) ListIgnoredInputs(pod *corev1.Pod) (warnings []string) {
	if len(pod.Annotations) == 0 && c.networkTopologySpecs.Len() == 0 {
		return nil
	}
	id, hasGang := gang.IDOf(pod)
	hasNetworkTopologySpec := c.hasNetworkTopologySpec(id, pod)
	if !hasGang {
		if hasNetworkTopologySpec {
			warnings = append(warnings, networktopology.AnnotationSpec+" has no effect: the pod is in no gang")
		}
		return warnings
	}
	var overridingInput string
	if group, ok := c.nativeGroups.Get(nativeGroupKey{id: id}); ok {
		overridingInput = "the spec of " + group.String()
		if hasNetworkTopologySpec {
			warnings = append(warnings, networktopology.AnnotationSpec+" has no effect: "+overridingInput+" takes precedence")
		}
	} else if hasNetworkTopologySpec {
		overridingInput = networktopology.AnnotationSpec
	}
	if overridingInput != "" && hasKueueTopologyAnnotations(pod) {
		warnings = append(warnings, "the kueue.x-k8s.io topology annotations have no effect: "+overridingInput+" takes precedence")
	}
	return warnings
}

// A compiler is the state of one call of Compile.
type compiler struct {
	*Catalog
	cluster     *placement.Cluster
	ledger      *gang.Ledger
	constraints placement.GroupConstraints

	pendingInRankOrder        []*placement.Pod // in rank order
	pendingByGang             map[gang.ID][]*placement.Pod
	gangIDs                   []gang.ID                   // of the gang group
	declaredMinimumBySubgroup map[*placement.Subgroup]int // the minimum before any member was assigned
}

// Compile returns the constraints of the group whose pending pods are given. There must be
// at least one.
func (c *Catalog) Compile(cluster *placement.Cluster, ledger *gang.Ledger, pending []*placement.Pod) (*placement.GroupConstraints, error) {
	state := &compiler{
		Catalog: c, cluster: cluster, ledger: ledger,
		pendingByGang: map[gang.ID][]*placement.Pod{}, declaredMinimumBySubgroup: map[*placement.Subgroup]int{},
	}
	rankErr := state.sortAndIndexPendingPods(pending)
	err := state.compileGroup()
	if err == nil && state.constraints.RequiresPlan {
		err = rankErr
	}
	if err != nil {
		return nil, err
	}
	state.constraints.Pending = state.pendingInRankOrder
	return &state.constraints, nil
}

func (c *compiler) compileGroup() error {
	c.constraints.RequiresPlan = true
	id, hasGang := gang.IDOf(c.pendingInRankOrder[0].Object)
	if !hasGang {
		if err := c.buildKueueWorkloadRoot(); err != nil {
			return err
		}
		return c.compileKueue()
	}
	info, _ := c.ledger.Info(id)
	c.gangIDs = []gang.ID{id}
	if info.Settings != nil {
		c.gangIDs = info.Settings.Group
	}
	if group, ok := c.nativeGroups.Get(nativeGroupKey{id: id}); ok {
		return c.compileNative(group)
	}
	c.buildGangGroupRoot()
	spec, err := c.findNetworkTopologySpec()
	if err != nil {
		return err
	}
	if spec != nil {
		return c.compileKoordinator(spec)
	}
	if slices.ContainsFunc(c.pendingInRankOrder, func(pod *placement.Pod) bool { return hasKueueTopologyAnnotations(pod.Object) }) {
		return c.compileKueue()
	}
	c.constraints.RequiresPlan = false
	return nil
}

func (c *compiler) setRejection(code gang.Code, message string) {
	c.constraints.Rejection = placement.Reason{Code: code.String(), Detail: placement.Text(message), Unresolvable: true}
}

func (c *compiler) buildGangGroupRoot() {
	if len(c.gangIDs) == 1 {
		c.constraints.Root = c.newGangSubgroup(c.gangIDs[0])
		return
	}
	root := &placement.Subgroup{Name: "gang group of " + c.gangIDs[0].String(), MinChildCount: len(c.gangIDs)}
	for _, id := range c.gangIDs {
		root.Children = append(root.Children, c.newGangSubgroup(id))
	}
	c.constraints.Root = root
}

func (c *compiler) newGangSubgroup(id gang.ID) *placement.Subgroup {
	info, _ := c.ledger.Info(id)
	subgroup := &placement.Subgroup{
		Name: "gang " + id.String(), MinCount: info.Missing,
		Pending: c.pendingByGang[id], Assigned: getAssignedPods(c.cluster, c.ledger.Placed(id)),
	}
	c.declaredMinimumBySubgroup[subgroup] = c.getDeclaredMin(id)
	return subgroup
}

func (c *compiler) getDeclaredMin(id gang.ID) int {
	if info, _ := c.ledger.Info(id); info.Settings != nil {
		return info.Settings.Min
	}
	return 0
}

// buildKueueWorkloadRoot builds the root of pods without a gang. As in Kueue, they start all
// together or not at all. Later pods of the workload start individually.
func (c *compiler) buildKueueWorkloadRoot() error {
	firstPod := c.pendingInRankOrder[0].Object
	root := &placement.Subgroup{Name: getKueueWorkloadKindAndName(firstPod), Pending: c.pendingInRankOrder}
	root.Assigned = c.podsByKueueWorkload.listAssignedPods(c.cluster, root.Name)
	c.constraints.Root = root
	if len(root.Assigned) > 0 {
		return nil
	}
	root.MinCount = len(c.pendingInRankOrder)
	if text := firstPod.Annotations[annotationKueuePodGroupTotalCount]; text != "" {
		total, ok := parseInt32AtLeast(text, 1)
		if !ok {
			return apis.WrapPodError(firstPod, field.Invalid(apis.NewAnnotationPath(annotationKueuePodGroupTotalCount), text, "must be a positive 32-bit integer"))
		}
		root.MinCount = total
		if memberCount := c.countKueuePodGroupPods(firstPod); memberCount < total {
			c.setRejection(gang.TooFewMembers, fmt.Sprintf("%s: %d of %d members exist", root.Name, memberCount, total))
		} else {
			root.MinCount = min(total, len(c.pendingInRankOrder))
		}
	}
	c.declaredMinimumBySubgroup[root] = root.MinCount
	return nil
}

// countKueuePodGroupPods counts the pods of the Kueue pod group of member, also those without
// topology annotations. If the pending pods reach the declared total count, it returns their number.
func (c *compiler) countKueuePodGroupPods(member *corev1.Pod) (count int) {
	if total, _ := parseInt32AtLeast(member.Annotations[annotationKueuePodGroupTotalCount], 1); total <= len(c.pendingInRankOrder) {
		return len(c.pendingInRankOrder)
	}
	for pod := range c.cluster.Pods() {
		if name := pod.Object.Labels[labelKueuePodGroup]; name != "" && name == member.Labels[labelKueuePodGroup] && pod.Object.Namespace == member.Namespace {
			count++
		}
	}
	return max(count, len(c.pendingInRankOrder))
}

// iterateMembers yields the pending and then the assigned members of the root and its children.
func (c *compiler) iterateMembers(yield func(*placement.Pod) bool) {
	root := c.constraints.Root
	lists := [][]*placement.Pod{c.pendingInRankOrder, root.Assigned}
	for _, child := range root.Children {
		lists = append(lists, child.Assigned)
	}
	for _, pods := range lists {
		for _, pod := range pods {
			if !yield(pod) {
				return
			}
		}
	}
}

// getLevelDepth returns 0 for the whole cluster, and more for finer levels.
func (c *compiler) getLevelDepth(level *placement.Level) int {
	if level == placement.NodeLevel() {
		return len(c.constraints.Levels) + 1
	}
	return slices.Index(c.constraints.Levels, level) + 1
}

const labelKueuePodIndex = "kueue.x-k8s.io/pod-group-pod-index"

// parseRank returns math.MaxInt for a pod without a valid rank.
func parseRank(pod *corev1.Pod) (int, error) {
	for _, key := range []string{networktopology.AnnotationPodRank, labelKueuePodIndex, batchv1.JobCompletionIndexAnnotation} {
		text, newPath := pod.Annotations[key], apis.NewAnnotationPath
		if text == "" {
			text, newPath = pod.Labels[key], apis.NewLabelPath
		}
		if text == "" {
			continue
		}
		if rank, ok := parseInt32AtLeast(text, 0); ok {
			return rank, nil
		}
		return math.MaxInt, apis.WrapPodError(pod, field.Invalid(newPath(key), text, "must be a non-negative 32-bit integer"))
	}
	return math.MaxInt, nil
}

// sortAndIndexPendingPods sets c.pendingInRankOrder and c.pendingByGang. It returns the error of the first invalid rank.
func (c *compiler) sortAndIndexPendingPods(pending []*placement.Pod) (firstErr error) {
	type rankedPod struct {
		*placement.Pod
		rank int
	}
	ranked := make([]rankedPod, len(pending))
	for i, pod := range pending {
		rank, err := parseRank(pod.Object)
		firstErr = cmp.Or(firstErr, err)
		ranked[i] = rankedPod{pod, rank}
	}
	slices.SortFunc(ranked, func(a, b rankedPod) int {
		if a.rank != b.rank {
			return cmp.Compare(a.rank, b.rank)
		}
		return cmp.Or(strings.Compare(a.Object.Name, b.Object.Name), strings.Compare(a.Object.Namespace, b.Object.Namespace))
	})
	c.pendingInRankOrder = make([]*placement.Pod, len(ranked))
	for i, pod := range ranked {
		id, _ := gang.IDOf(pod.Object)
		c.pendingInRankOrder[i] = pod.Pod
		c.pendingByGang[id] = append(c.pendingByGang[id], pod.Pod)
	}
	return firstErr
}
