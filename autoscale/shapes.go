package autoscale

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

// A podShape is a set of pending pods that are interchangeable on one node.
type podShape struct {
	index              int
	class              *filterEquivalenceClass
	priority           int32
	requestByDimension []int64 // by dimension
	podIndexes         []int
}

// A filterEquivalenceClass is a set of pending pods that differ at most in their priority and in their requests
// for cpu, memory and storage. The model adds those requests up, and has the rules evaluate the rest.
type filterEquivalenceClass struct {
	index int
	pods  []*corev1.Pod
	// interactsOnlyThroughRequests is true if the pods affect each other only through their requests.
	interactsOnlyThroughRequests bool
	// attemptOnInitialCluster is the prepared first pod, or nil if it is invalid or not admitted.
	attemptOnInitialCluster *placement.Attempt
}

// A resourceDimension is a quantity that a node has and pods use up: a resource, or the devices of a class.
type resourceDimension struct {
	resource    corev1.ResourceName
	deviceClass string
}

// A shapeClassifier groups pods into shapes and classes.
type shapeClassifier struct {
	cluster *placement.Cluster
	// hasNonAdditiveResourceRules is true if an active rule does more with cpu and memory than to add
	// them up. Requests are then part of the class.
	hasNonAdditiveResourceRules bool
	// hasPendingPodTermByAntiAffinityLabel has the label keys that anti-affinity terms read. The value is true if
	// the term belongs to a pending pod.
	hasPendingPodTermByAntiAffinityLabel map[string]bool
	pendingPodCountByClaim               map[types.NamespacedName]int
	claimSummariesByClaimTemplates       map[string]*claimSummary

	dimensions   []resourceDimension
	shapes       []*podShape
	classes      []*filterEquivalenceClass
	shapeByPod   []*podShape // nil for an invalid or terminal pod
	shapesByKey  map[string]*podShape
	classesByKey map[string]*filterEquivalenceClass
	keyBuffer    keys.Key
}

// A claimSummary describes the claims of a pod.
type claimSummary struct {
	equivalenceKey string
	// minCountByDeviceClass has the least number of devices that the pod alone uses, by class.
	minCountByDeviceClass map[string]int64
}

func newShapeClassifier(cluster *placement.Cluster, pods []*corev1.Pod) *shapeClassifier {
	c := &shapeClassifier{
		cluster: cluster, hasPendingPodTermByAntiAffinityLabel: map[string]bool{}, pendingPodCountByClaim: map[types.NamespacedName]int{}, claimSummariesByClaimTemplates: map[string]*claimSummary{},
		shapeByPod: make([]*podShape, len(pods)), shapesByKey: map[string]*podShape{}, classesByKey: map[string]*filterEquivalenceClass{},
		dimensions: []resourceDimension{{resource: corev1.ResourcePods}},
		hasNonAdditiveResourceRules: slices.ContainsFunc(
			[]string{"NodeNUMAResource", "LoadAwareScheduling", "NodeOvercommitment", "DeviceShare"}, cluster.IsRuleActive),
	}
	for pod := range cluster.Pods() {
		c.recordAntiAffinityLabels(pod.Object, false)
	}
	for _, pod := range pods {
		if pod == nil {
			continue
		}
		c.recordAntiAffinityLabels(pod, true)
		for _, entry := range pod.Spec.ResourceClaims {
			if entry.ResourceClaimName != nil {
				c.pendingPodCountByClaim[types.NamespacedName{Namespace: pod.Namespace, Name: *entry.ResourceClaimName}]++
			}
		}
	}
	for i, pod := range pods {
		if pod != nil && !resources.IsPodTerminal(pod) {
			c.classifyPod(i, pod)
		}
	}
	for _, shape := range c.shapes {
		shape.requestByDimension = append(shape.requestByDimension, make([]int64, len(c.dimensions)-len(shape.requestByDimension))...)
	}
	return c
}

func listAntiAffinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		return affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

func (c *shapeClassifier) recordAntiAffinityLabels(pod *corev1.Pod, isPending bool) {
	for _, term := range listAntiAffinityTerms(pod) {
		if term.LabelSelector == nil {
			continue
		}
		labels := slices.Concat(slices.Collect(maps.Keys(term.LabelSelector.MatchLabels)), term.MatchLabelKeys, term.MismatchLabelKeys)
		for _, expression := range term.LabelSelector.MatchExpressions {
			labels = append(labels, expression.Key)
		}
		for _, label := range labels {
			c.hasPendingPodTermByAntiAffinityLabel[label] = c.hasPendingPodTermByAntiAffinityLabel[label] || isPending
		}
	}
}

// isAdditiveResource reports whether only the model, and no filter call, checks the named resource.
func (c *shapeClassifier) isAdditiveResource(name corev1.ResourceName) bool {
	return !c.hasNonAdditiveResourceRules && !strings.Contains(string(name), "/")
}

func (c *shapeClassifier) classifyPod(podIndex int, pod *corev1.Pod) {
	requests, err := resources.GetPodRequests(pod)
	if err != nil {
		return
	}
	summary := c.getOrComputeClaimSummary(pod)
	key, interactsOnlyThroughRequests := c.appendClassKey(c.keyBuffer[:0].AppendStrings(summary.equivalenceKey), pod, requests)
	class := c.classesByKey[string(key)]
	if class == nil {
		class = &filterEquivalenceClass{index: len(c.classes), interactsOnlyThroughRequests: interactsOnlyThroughRequests}
		c.classes, c.classesByKey[string(key)] = append(c.classes, class), class
	}
	class.pods = append(class.pods, pod)

	priority := schedulinghelper.PodPriority(pod)
	key = key[:0].AppendInts(int64(class.index), int64(priority))
	for _, request := range requests {
		key = key.AppendStrings(string(request.Name)).AppendInts(request.Amount)
	}
	c.keyBuffer = key
	shape := c.shapesByKey[string(key)]
	if shape == nil {
		shape = &podShape{index: len(c.shapes), class: class, priority: priority}
		c.shapes, c.shapesByKey[string(key)] = append(c.shapes, shape), shape
		for _, request := range requests {
			c.setRequest(shape, resourceDimension{resource: request.Name}, request.Amount)
		}
		c.setRequest(shape, resourceDimension{resource: corev1.ResourcePods}, 1)
		for _, deviceClass := range slices.Sorted(maps.Keys(summary.minCountByDeviceClass)) {
			c.setRequest(shape, resourceDimension{deviceClass: deviceClass}, summary.minCountByDeviceClass[deviceClass])
		}
	}
	shape.podIndexes = append(shape.podIndexes, podIndex)
	c.shapeByPod[podIndex] = shape
}

func (c *shapeClassifier) setRequest(shape *podShape, d resourceDimension, amount int64) {
	dimensionIndex := slices.Index(c.dimensions, d)
	if dimensionIndex < 0 {
		dimensionIndex = len(c.dimensions)
		c.dimensions = append(c.dimensions, d)
	}
	shape.requestByDimension = append(shape.requestByDimension, make([]int64, len(c.dimensions)-len(shape.requestByDimension))...)
	shape.requestByDimension[dimensionIndex] = amount
}

// appendClassKey appends the fields of pod, other than its claims, that the standard rules read
// to filter one node. If a rule reads more, the simulation corrects the model.
func (c *shapeClassifier) appendClassKey(key keys.Key, pod *corev1.Pod, requests resources.List) (_ keys.Key, interactsOnlyThroughRequests bool) {
	spec, hostPorts := &pod.Spec, resources.ListHostPorts(pod)
	interactsOnlyThroughRequests = !c.hasNonAdditiveResourceRules && len(spec.ResourceClaims)+len(hostPorts)+len(listAntiAffinityTerms(pod)) == 0
	key = key.AppendStrings(spec.SchedulerName, spec.NodeName).AppendBools(len(spec.SchedulingGates) > 0, len(hostPorts) > 0)
	if len(spec.NodeSelector)+len(spec.Tolerations)+len(hostPorts) > 0 || spec.Affinity != nil {
		constraints := corev1.PodSpec{
			NodeSelector: spec.NodeSelector, Tolerations: spec.Tolerations, Affinity: copyWithoutPodAffinity(spec.Affinity),
			Containers: []corev1.Container{{Ports: hostPorts}},
		}
		encoded, _ := constraints.Marshal() // no field can fail to marshal
		key = key.AppendStrings(string(encoded))
	}
	for _, request := range requests {
		if request.Name != corev1.ResourcePods && !c.isAdditiveResource(request.Name) {
			key, interactsOnlyThroughRequests = key.AppendStrings(string(request.Name)).AppendInts(request.Amount), false
		}
	}
	for i := range spec.Volumes {
		if claim := spec.Volumes[i].PersistentVolumeClaim; claim != nil && c.cluster.IsRuleActive("VolumeNodeAffinity") {
			key = key.AppendStrings(pod.Namespace, claim.ClaimName)
		}
	}
	if len(c.hasPendingPodTermByAntiAffinityLabel) > 0 {
		key = key.AppendStrings(pod.Namespace)
	}
	var entries []string
	for _, metadata := range []map[string]string{pod.Labels, pod.Annotations} {
		for name, value := range metadata {
			hasPendingPodTerm, isAntiAffinityLabel := c.hasPendingPodTermByAntiAffinityLabel[name]
			if isAntiAffinityLabel || strings.HasPrefix(name, "scheduling.koordinator.sh/") || strings.HasPrefix(name, "koordinator.sh/") {
				entries = append(entries, name+"="+value)
				interactsOnlyThroughRequests = interactsOnlyThroughRequests && !hasPendingPodTerm
			}
		}
	}
	slices.Sort(entries)
	return key.AppendStrings(entries...), interactsOnlyThroughRequests
}

// getOrComputeClaimSummary resolves the claims of pod, once for all pods that name the same templates.
func (c *shapeClassifier) getOrComputeClaimSummary(pod *corev1.Pod) *claimSummary {
	key := c.keyBuffer[:0].AppendStrings(pod.Namespace)
	for _, entry := range pod.Spec.ResourceClaims {
		if entry.ResourceClaimTemplateName == nil || len(pod.Status.ResourceClaimStatuses) > 0 {
			return c.computeClaimSummary(pod)
		}
		key = key.AppendStrings(entry.Name, *entry.ResourceClaimTemplateName)
	}
	if group := pod.Spec.SchedulingGroup; group != nil && group.PodGroupName != nil {
		key = key.AppendStrings(*group.PodGroupName) // The group may own the claims.
	}
	if c.claimSummariesByClaimTemplates[string(key)] == nil {
		c.claimSummariesByClaimTemplates[string(key)] = c.computeClaimSummary(pod)
	}
	return c.claimSummariesByClaimTemplates[string(key)]
}

func (c *shapeClassifier) computeClaimSummary(pod *corev1.Pod) *claimSummary {
	claims, err := rules.ListPodClaims(c.cluster, pod)
	if err != nil {
		return &claimSummary{equivalenceKey: err.Error()}
	}
	var key keys.Key
	summary := &claimSummary{minCountByDeviceClass: map[string]int64{}}
	for _, claim := range claims {
		name := types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}
		isGroupClaim := len(claim.OwnerReferences) > 0 && claim.OwnerReferences[0].Kind == "PodGroup"
		if claim.Status.Allocation != nil || c.pendingPodCountByClaim[name] > 1 || isGroupClaim {
			key = key.AppendStrings(name.String())
			continue
		}
		encoded, _ := claim.Spec.Marshal() // no field can fail to marshal
		key = key.AppendStrings(string(encoded))
		addDeviceCounts(summary.minCountByDeviceClass, claim)
	}
	summary.equivalenceKey = string(key)
	return summary
}

// addDeviceCounts adds the counts of the requests of claim that have no alternatives.
func addDeviceCounts(countByDeviceClass map[string]int64, claim *resourceapi.ResourceClaim) {
	for _, request := range claim.Spec.Devices.Requests {
		if exact := request.Exactly; exact != nil && (exact.AdminAccess == nil || !*exact.AdminAccess) {
			countByDeviceClass[exact.DeviceClassName] += min(max(exact.Count, 1), resourceapi.AllocationResultsMaxSize+1)
		}
	}
}

func copyWithoutPodAffinity(affinity *corev1.Affinity) *corev1.Affinity {
	if affinity == nil {
		return nil
	}
	return &corev1.Affinity{NodeAffinity: affinity.NodeAffinity, PodAntiAffinity: affinity.PodAntiAffinity}
}

// newPodForNodeLocalFilter returns a copy of pod without the requests that the model adds up, and without
// pod affinity, which depends on other nodes.
func (c *shapeClassifier) newPodForNodeLocalFilter(pod *corev1.Pod) *corev1.Pod {
	podCopy := new(*pod)
	spec := &podCopy.Spec
	spec.Affinity = copyWithoutPodAffinity(spec.Affinity)
	if c.hasNonAdditiveResourceRules {
		return podCopy
	}
	spec.Resources, spec.Overhead = nil, nil
	for _, containers := range []*[]corev1.Container{&spec.InitContainers, &spec.Containers} {
		*containers = slices.Clone(*containers)
		for i := range *containers {
			requirements := &(*containers)[i].Resources
			requirements.Requests, requirements.Limits = maps.Clone(requirements.Requests), maps.Clone(requirements.Limits)
			for _, list := range []corev1.ResourceList{requirements.Requests, requirements.Limits} {
				for name := range list {
					if c.isAdditiveResource(name) {
						delete(list, name)
					}
				}
			}
		}
	}
	return podCopy
}

// countPodsByShape returns the number of included pods of each shape.
func (c *shapeClassifier) countPodsByShape(isIncludedByPod []bool) []int {
	counts := make([]int, len(c.shapes))
	for i, shape := range c.shapeByPod {
		if shape != nil && isIncludedByPod[i] {
			counts[shape.index]++
		}
	}
	return counts
}
