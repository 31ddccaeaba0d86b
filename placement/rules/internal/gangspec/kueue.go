package gangspec

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/gang/kueue"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
)

// A podSet is the members of one gang that Kueue places under one request.
type podSet struct {
	podSetRequest
	subgroup               *placement.Subgroup
	firstPod               *corev1.Pod
	podSetGroupName        string // of kueue.AnnotationPodSetGroup
	hasTopologyAnnotations bool
}

type podSetKey struct {
	annotations                     podSetAnnotations
	podSetGroupName, podTemplateKey string
}

// encodePodTemplateKey distinguishes the pod templates of one workload.
func encodePodTemplateKey(pod *placement.Pod) string {
	key := keys.New().AppendStrings(pod.Object.Labels[labelKueuePodSet])
	if owner := metav1.GetControllerOfNoCopy(pod.Object); owner != nil && pod.Object.Labels[labelKueuePodSet] == "" {
		key = key.AppendStrings(owner.Kind, owner.Name)
	}
	if pod.Object.Labels[labelKueuePodSet] == "" {
		for name, amount := range pod.Requests() {
			key = key.AppendStrings(string(name)).AppendInts(amount)
		}
	}
	return key.String()
}

func (c *compiler) compileKueue() error {
	gangSubgroups := c.constraints.Root.Children
	if len(gangSubgroups) == 0 {
		gangSubgroups = []*placement.Subgroup{c.constraints.Root}
	}
	setsByGang := make([][]*podSet, len(gangSubgroups))
	for i, subgroup := range gangSubgroups {
		var err error
		setsByGang[i], err = splitPodSets(subgroup)
		if err != nil {
			return err
		}
	}
	if err := c.selectKueueLevels(slices.Concat(setsByGang...)); err != nil {
		return err
	}
	for i, subgroup := range gangSubgroups {
		if err := c.applyPodSets(subgroup, setsByGang[i]); err != nil {
			return err
		}
	}
	return nil
}

// splitPodSets divides the members of a gang, and keeps their order.
func splitPodSets(subgroup *placement.Subgroup) (sets []*podSet, err error) {
	setsByKey := map[podSetKey]*podSet{}
	for _, pod := range slices.Concat(subgroup.Pending, subgroup.Assigned) {
		key := podSetKey{annotations: getPodSetAnnotations(pod.Object)}
		isAnnotated := key.annotations != podSetAnnotations{}
		if isAnnotated {
			key.podSetGroupName, key.podTemplateKey = pod.Object.Annotations[kueue.AnnotationPodSetGroup], encodePodTemplateKey(pod)
		}
		set := setsByKey[key]
		if set == nil {
			set = &podSet{subgroup: new(placement.Subgroup), firstPod: pod.Object, podSetGroupName: key.podSetGroupName, hasTopologyAnnotations: isAnnotated}
			set.podSetRequest, err = key.annotations.parseRequest()
			if err != nil {
				return nil, apis.WrapPodError(pod.Object, err)
			}
			setsByKey[key] = set
			sets = append(sets, set)
		}
		if pod.NodeName() == "" {
			set.subgroup.Pending = append(set.subgroup.Pending, pod)
		} else {
			set.subgroup.Assigned = append(set.subgroup.Assigned, pod)
		}
	}
	return sets, nil
}

// selectKueueLevels sets the group's levels to those of the Topology that lists every
// level that sets name.
func (c *compiler) selectKueueLevels(sets []*podSet) error {
	levelsByTopologyName := maps.Collect(c.levelsByKueueTopology.All())
	candidateTopologyNames := slices.Sorted(maps.Keys(levelsByTopologyName))
	var newError func(detail string) error
	for _, set := range sets {
		for _, reference := range set.listLevelReferences() {
			detail := "no Topology lists this level in spec.levels"
			if len(candidateTopologyNames) < len(levelsByTopologyName) {
				detail += " together with the other levels of the gang"
			}
			newError = func(detail string) error { return set.newError(reference.annotationKey, detail) }
			candidateTopologyNames = slices.DeleteFunc(candidateTopologyNames, func(name string) bool { return findLevel(levelsByTopologyName[name], reference.levelName) == nil })
			if len(candidateTopologyNames) == 0 {
				return newError(detail)
			}
		}
	}
	if newError == nil {
		return nil
	}
	levels := levelsByTopologyName[candidateTopologyNames[0]]
	for _, name := range candidateTopologyNames[1:] {
		if !slices.EqualFunc(levels, levelsByTopologyName[name], func(a, b *placement.Level) bool { return a.Name == b.Name }) {
			return newError(fmt.Sprintf("the Topologies %q and %q both list this level, and their spec.levels differ", candidateTopologyNames[0], name))
		}
	}
	if last := len(levels) - 1; levels[last].Name == corev1.LabelHostname {
		levels = levels[:last]
	}
	c.constraints.Levels = levels
	return nil
}

func (s *podSet) newError(annotationKey, detail string) error {
	return apis.WrapPodError(s.firstPod, field.Invalid(apis.NewAnnotationPath(annotationKey), s.firstPod.Annotations[annotationKey], detail))
}

// getKueueLevel returns nil if name is "".
func (c *compiler) getKueueLevel(name string) *placement.Level {
	if name == corev1.LabelHostname {
		return placement.NodeLevel()
	}
	return findLevel(c.constraints.Levels, name)
}

// applyPodSets replaces the members of gangSubgroup with a child for each pod set group,
// and for each pod set that is in none.
func (c *compiler) applyPodSets(gangSubgroup *placement.Subgroup, sets []*podSet) error {
	if len(sets) == 1 {
		sets[0].subgroup = gangSubgroup
		return c.applyPodSetTopologyRequest(sets[0], c.declaredMinimumBySubgroup[gangSubgroup])
	}
	needsAllMembers := gangSubgroup.MinCount >= len(gangSubgroup.Pending)
	gangSubgroup.Pending, gangSubgroup.Assigned = nil, nil
	groupsByName := map[string]*placement.Subgroup{}
	for _, set := range sets {
		child, minCount := set.subgroup, 0
		if needsAllMembers && len(child.Assigned) == 0 {
			minCount = len(child.Pending)
		}
		if err := c.applyPodSetTopologyRequest(set, minCount); err != nil {
			return err
		}
		if set.podSetGroupName == "" {
			if set.hasTopologyAnnotations {
				child.Name = fmt.Sprintf("%s, pod set of %s", gangSubgroup.Name, set.firstPod.Name)
			}
			gangSubgroup.Children = append(gangSubgroup.Children, child)
			continue
		}
		group := groupsByName[set.podSetGroupName]
		if group == nil {
			group = &placement.Subgroup{Name: gangSubgroup.Name + ", pod set group " + set.podSetGroupName, Required: child.Required, Preferred: child.Preferred}
			groupsByName[set.podSetGroupName] = group
			gangSubgroup.Children = append(gangSubgroup.Children, group)
		}
		if group.Required != child.Required || group.Preferred != child.Preferred {
			return set.newError(kueue.AnnotationPodSetGroup, "the pods of this group differ in their required or preferred topology")
		}
		child.Required, child.Preferred = nil, nil
		group.Children = append(group.Children, child)
	}
	if len(gangSubgroup.Children) == 1 {
		gangSubgroup.Children[0].Name = ""
		gangSubgroup.Required, gangSubgroup.Preferred = gangSubgroup.Children[0].Required, gangSubgroup.Children[0].Preferred
	}
	return nil
}

// applyPodSetTopologyRequest sets the levels of set.subgroup. Each slice size must divide minCount.
func (c *compiler) applyPodSetTopologyRequest(set *podSet, minCount int) error {
	subgroup := set.subgroup
	subgroup.Required, subgroup.Preferred = c.getKueueLevel(set.requiredLevelName), c.getKueueLevel(set.preferredLevelName)
	subgroup.FillsSmallestNodes = set.isUnconstrained
	if set.hasTopologyAnnotations {
		subgroup.LevelsRequiringDomain = c.constraints.Levels
	}
	minDepth := c.getLevelDepth(subgroup.Required)
	for _, slice := range set.slices {
		level := c.getKueueLevel(slice.levelName)
		if c.getLevelDepth(level) < minDepth {
			return set.newError(set.sliceLevelAnnotationKey, "the levels of slices must be ordered from coarsest to finest, and not be above the required topology")
		}
		if minCount%slice.size != 0 {
			return set.newError(set.sliceSizeAnnotationKey, fmt.Sprintf("the slice size %d does not divide the minimum of %d pods", slice.size, minCount))
		}
		if subgroup.MemberCountMultipleByLevel == nil {
			subgroup.MemberCountMultipleByLevel = map[*placement.Level]int{}
		}
		subgroup.MemberCountMultipleByLevel[level] = slice.size
		minDepth = c.getLevelDepth(level) + 1
	}
	return nil
}
