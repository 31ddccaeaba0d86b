package placement

import (
	"maps"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/keys"
)

// A preemptionFailureCache has the keys of the pods or groups that no eviction helps. The value
// is true if their search reached its limit.
type preemptionFailureCache map[string]bool

// lookUpFailure calls encodeKey only if f has entries.
func (f preemptionFailureCache) lookUpFailure(encodeKey func() string) (hasReachedSearchLimit, isCached bool) {
	if len(f) > 0 {
		hasReachedSearchLimit, isCached = f[encodeKey()]
	}
	return hasReachedSearchLimit, isCached
}

// recordFailure ignores an empty key.
func (f *preemptionFailureCache) recordFailure(key string, hasReachedSearchLimit bool) {
	if key == "" {
		return
	}
	if *f == nil {
		*f = preemptionFailureCache{}
	}
	(*f)[key] = hasReachedSearchLimit
}

// replicaIdentityKeys are the labels and annotations that controllers set differently for each pod or Job.
var replicaIdentityKeys = []string{
	"statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", batchv1.JobCompletionIndexAnnotation,
	batchv1.JobNameLabel, batchv1.ControllerUidLabel, "job-name", "controller-uid",
}

// gangNameKeys are the labels and annotations that name a pod's gang.
var gangNameKeys = []string{gang.AnnotationName, gang.LabelName, gang.LabelPodGroup, gang.LabelPluginsPodGroup}

// encodePreemptorKey is equal for pods that have the same victims, or is "". If omitsGangName is
// true, the pod's gang must have no assigned member.
func (a *Attempt) encodePreemptorKey(omitsGangName bool) string {
	c, pod := a.Cluster, a.Pod
	if pod.StandIn() || pod.Object.Status.NominatedNodeName != "" {
		return ""
	}
	key := keys.New().AppendInts(int64(c.getEffectivePriority(pod)), int64(len(a.steps))).AppendBools(c.mayPreempt(pod))
	for i := range a.steps {
		step := &a.steps[i]
		key = step.appendKey(key, a, step.Key).AppendStrings(step.Refusal.Code)
		if step.Key == "" && step.Filter != nil && step.Reserve != nil { // no Key describes the generated claims
			for _, status := range pod.Object.Status.ResourceClaimStatuses {
				if status.ResourceClaimName != nil {
					key = key.AppendStrings(*status.ResourceClaimName)
				}
			}
		}
	}
	normalized := &Pod{Object: copyWithoutProjectedVolumes(pod.Object)}
	if !a.mayVictimsDependOnPodIdentity() {
		clearPodIdentity(normalized.Object, omitsGangName)
	}
	encoded := normalized.encodeEquivalenceKey()
	if encoded == "" {
		return ""
	}
	return key.AppendStrings(encoded).String()
}

// mayVictimsDependOnPodIdentity reports whether the pod's victims may depend on a field that
// clearPodIdentity clears, in a way that the keys of the steps do not show.
func (a *Attempt) mayVictimsDependOnPodIdentity() bool {
	c := a.Cluster
	if c.nomineesByNode.Len() > 0 || len(listRequiredTopologyKeys(a.Pod.Object)) > 0 {
		return true
	}
	return slices.ContainsFunc(a.steps, func(step ruleSteps) bool {
		_, isVictimGrouper := c.rules[step.ruleIndex].(VictimGrouper) // it protects the pod's own gang
		return step.Preempt != nil || step.Refusal.Refused() && step.VictimPolicy == nil ||
			step.Key == "" && (step.Filter != nil || step.Protects != nil && !isVictimGrouper)
	})
}

// copyWithoutProjectedVolumes omits all projected volumes and their mounts, because the volume of
// the service account token has a random name. The copy has its own lists of containers.
func copyWithoutProjectedVolumes(original *corev1.Pod) *corev1.Pod {
	pod := new(*original)
	spec := &pod.Spec
	isProjectedMount := func(mount corev1.VolumeMount) bool {
		return slices.ContainsFunc(original.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Projected != nil && volume.Name == mount.Name })
	}
	spec.Volumes = slices.DeleteFunc(slices.Clone(spec.Volumes), func(volume corev1.Volume) bool { return volume.Projected != nil })
	spec.InitContainers, spec.Containers = slices.Clone(spec.InitContainers), slices.Clone(spec.Containers)
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			containers[i].VolumeMounts = slices.DeleteFunc(slices.Clone(containers[i].VolumeMounts), isProjectedMount)
		}
	}
	return pod
}

// clearPodIdentity clears the fields in which replicas differ. pod is from copyWithoutProjectedVolumes.
func clearPodIdentity(pod *corev1.Pod, omitsGangName bool) {
	isOmitted := func(key, _ string) bool {
		return slices.Contains(replicaIdentityKeys, key) || omitsGangName && slices.Contains(gangNameKeys, key)
	}
	pod.Labels, pod.Annotations = maps.Clone(pod.Labels), maps.Clone(pod.Annotations)
	maps.DeleteFunc(pod.Labels, isOmitted)
	maps.DeleteFunc(pod.Annotations, isOmitted)
	pod.OwnerReferences = nil
	pod.Spec.Hostname, pod.Spec.Subdomain = "", ""
	if omitsGangName {
		pod.Spec.SchedulingGroup = nil
	}
}

// encodePreemptorKey is equal for groups that have the same victims. It is "" for a group with
// assigned members, subgroups, multiples or colocations.
func (p *groupPlanner) encodePreemptorKey() string {
	constraints, root := p.constraints, p.constraints.Root
	if len(root.Assigned)+len(root.Children)+len(root.MemberCountMultipleByLevel)+len(constraints.PreferredAffinityPods)+len(p.colocations) > 0 {
		return ""
	}
	key := keys.New().AppendInts(int64(root.MinCount), int64(len(constraints.Levels)), int64(len(root.LevelsRequiringDomain))).
		AppendBools(constraints.RequiresPlan, constraints.BalancesAcrossDomains, root.FillsSmallestNodes)
	for _, level := range slices.Concat(constraints.Levels, root.LevelsRequiringDomain, []*Level{root.Required, root.Preferred}) {
		key = key.AppendBools(level != nil)
		if level == nil {
			continue
		}
		if level.GetDomain != nil {
			return ""
		}
		key = key.AppendInts(int64(len(level.LabelKeys))).AppendStrings(level.LabelKeys...).AppendBools(level.DefaultsToSingleNodeDomain, level == NodeLevel())
	}
	a := new(Attempt)
	for _, pod := range constraints.Pending {
		if p.cluster.prepareAttempt(p.ctx, pod, a) != nil {
			return ""
		}
		memberKey := a.encodePreemptorKey(true)
		if memberKey == "" {
			return ""
		}
		key = key.AppendStrings(memberKey)
	}
	return key.String()
}
