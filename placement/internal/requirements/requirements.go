// Package requirements finds the hard requirements of a pod that no enabled rule enforces.
package requirements

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	featuretypes "k8s.io/component-helpers/nodedeclaredfeatures/types"
)

// A Pod is a pod's spec and metadata, with the properties that the caller has already decoded.
type Pod struct {
	Spec                      *corev1.PodSpec
	Labels, Annotations       map[string]string
	HasRequests, HasHostPorts bool
}

// podRequirements lists the hard requirements of a pod spec, each with the name of the
// rule that enforces it. If that rule is disabled, the requirement is reported as
// unchecked.
var podRequirements = []struct {
	ruleName    string
	description string
	isSet       func(Pod) bool
}{
	{"NodeResourcesFit", "resource requests", func(p Pod) bool { return p.HasRequests }},
	{"NodeName", "spec.nodeName", func(p Pod) bool { return p.Spec.NodeName != "" }},
	{"NodeAffinity", "node selector or affinity", func(p Pod) bool {
		return len(p.Spec.NodeSelector) > 0 ||
			p.Spec.Affinity != nil && p.Spec.Affinity.NodeAffinity != nil && p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil
	}},
	{"NodeDeclaredFeatures", "declared node features", func(p Pod) bool {
		return len(ListRequiredNodeFeatures(&featuretypes.PodInfo{Spec: p.Spec})) > 0
	}},
	{"NodePorts", "host ports", func(p Pod) bool { return p.HasHostPorts }},
	{"InterPodAffinity", "inter-pod affinity", func(p Pod) bool {
		a := p.Spec.Affinity
		return a != nil && (a.PodAffinity != nil && len(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 ||
			a.PodAntiAffinity != nil && len(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0)
	}},
	{"PodTopologySpread", "spec.topologySpreadConstraints", func(p Pod) bool {
		return slices.ContainsFunc(p.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
			return c.WhenUnsatisfiable != corev1.ScheduleAnyway
		})
	}},
	{"DynamicResources", "spec.resourceClaims", func(p Pod) bool { return len(p.Spec.ResourceClaims) > 0 }},
	{"VolumeBinding", "spec.volumes", func(p Pod) bool { return slices.ContainsFunc(p.Spec.Volumes, isNodeConstrainingVolume) }},
	{"SchedulingGates", "spec.schedulingGates", func(p Pod) bool { return len(p.Spec.SchedulingGates) > 0 }},
	{"Coscheduling", "spec.schedulingGroup", func(p Pod) bool { return p.Spec.SchedulingGroup != nil }},
	{"Coscheduling", "gang", newMetadataKeyPredicate("Coscheduling")},
	{"ElasticQuota", "quota", newMetadataKeyPredicate("ElasticQuota")},
	{"Reservation", "reservation affinity", newMetadataKeyPredicate("Reservation")},
	{"NodeNUMAResource", "NUMA policy", newMetadataKeyPredicate("NodeNUMAResource")},
	{"DeviceShare", "device allocation policy", newMetadataKeyPredicate("DeviceShare")},
}

// metadataKeysByRule lists the labels and annotations with which a pod requires a rule.
var metadataKeysByRule = map[string][]string{
	"Coscheduling": {
		"pod-group.scheduling.sigs.k8s.io", "pod-group.scheduling.sigs.k8s.io/name",
		"scheduling.x-k8s.io/pod-group", "gang.scheduling.koordinator.sh/name",
		"kueue.x-k8s.io/podset-required-topology", "kueue.x-k8s.io/podset-slice-required-topology",
		"kueue.x-k8s.io/podset-slice-required-topology-constraints",
	},
	"ElasticQuota":     {"quota.scheduling.koordinator.sh/name"},
	"Reservation":      {"scheduling.koordinator.sh/reservation-affinity"},
	"NodeNUMAResource": {"scheduling.koordinator.sh/resource-spec", "scheduling.koordinator.sh/numa-topology-spec"},
	"DeviceShare": {
		"scheduling.koordinator.sh/device-allocate-hint", "scheduling.koordinator.sh/device-joint-allocate",
		"scheduling.koordinator.sh/gpu-partition-spec",
	},
}

// MetadataRequiresRule reports whether a pod's labels or annotations require the named rule.
func MetadataRequiresRule(rule string, labels, annotations map[string]string) bool {
	return len(labels)+len(annotations) > 0 &&
		slices.ContainsFunc(metadataKeysByRule[rule], func(key string) bool { return labels[key] != "" || annotations[key] != "" })
}

func newMetadataKeyPredicate(rule string) func(Pod) bool {
	return func(p Pod) bool { return MetadataRequiresRule(rule, p.Labels, p.Annotations) }
}

// isNodeConstrainingVolume reports whether v may be bound to a zone, count against a node's
// volume limit, or be exclusive to one pod.
func isNodeConstrainingVolume(v corev1.Volume) bool {
	return v.PersistentVolumeClaim != nil || v.Ephemeral != nil || v.CSI != nil ||
		v.AWSElasticBlockStore != nil || v.GCEPersistentDisk != nil || v.AzureDisk != nil || v.AzureFile != nil || v.Cinder != nil ||
		v.VsphereVolume != nil || v.PortworxVolume != nil || v.ISCSI != nil || v.RBD != nil
}

// A Set has one bit for each index of podRequirements.
type Set uint32

// GetEnforcedByRule returns the requirements that the named rule enforces.
func GetEnforcedByRule(rule string) (set Set) {
	for i, r := range podRequirements {
		if r.ruleName == rule {
			set |= 1 << i
		}
	}
	return set
}

// ListUnchecked returns the requirements of pod that are not in enforced.
func ListUnchecked(pod Pod, enforced Set) (descriptions []string) {
	for i, r := range podRequirements {
		if enforced&(1<<i) == 0 && r.isSet(pod) {
			descriptions = append(descriptions, r.description)
		}
	}
	return descriptions
}
