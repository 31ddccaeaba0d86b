package rules

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/gang/networktopology"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
)

func TestUnsupportedKeysAreReported(t *testing.T) {
	for key := range strings.FieldsSeq(`
		scheduling.koordinator.sh/operating-mode scheduling.koordinator.sh/reservation-owners
		scheduling.koordinator.sh/pre-allocation-required scheduling.koordinator.sh/preemption-policy
		scheduling.koordinator.sh/scheduler-name scheduling.koordinator.sh/schedule-admission-quota-check
		scheduling.koordinator.sh/scheduling-hint internal.scheduling.koordinator.sh/scheduling-hint
		quota.scheduling.koordinator.sh/ignore-default-tree quota.scheduling.koordinator.sh/admission
		scheduling.koordinator.sh/future-key future.scheduling.koordinator.sh/name
		scheduling.k8s.io/group-name scheduling.volcano.sh/group-name scheduling.volcano.sh/queue-name volcano.sh/numa-topology-policy
		pod-group-name gpu-fraction gpu-memory kai.scheduler/queue kai.scheduler/subgroup-name runai/queue`) {
		for _, field := range []string{"labels", "annotations"} {
			metadata := "metadata: {" + field + ": {" + key + ": x}}"
			path := "metadata." + field + "[" + key + "]"
			objects := parseObjectsWithDefaults(t, "Pod p "+metadata+"; Pod q spec: {nodeName: a}, "+metadata+"; Pod done status: {phase: Failed}, "+metadata)
			assert.Equal(t, []string{`Pod "ns/p": ` + path + " is not supported, and has no effect (2 objects)"}, ListUnsupportedFieldWarnings(objects))
			assert.Equal(t, []string{path}, placeObjects(t, placement.Options{}, objects...)[0].Unchecked)
		}
	}
	t.Run("sub-priority", fieldCase{expectedWarningOrUnchecked: reservation.LabelPriority, objectListTemplate: "Pod p metadata: {<<labels: {koordinator.sh/priority: '5'}>>}"}.assertEnforcedOrReported)
	t.Run("operating mode", fieldCase{expectedWarningOrUnchecked: "operating-mode", objectListTemplate: "Pod p metadata: {labels: {scheduling.koordinator.sh/operating-mode: <<Reservation|Runnable>>}}"}.assertEnforcedOrReported)
}

// The tests of each package check the effect of its keys.
func TestSupportedKeysAreNotReported(t *testing.T) {
	annotations := quota.Status{
		Runtime: corev1.ResourceList{}, Request: corev1.ResourceList{}, ChildRequest: corev1.ResourceList{}, Guaranteed: corev1.ResourceList{},
		Allocated: corev1.ResourceList{}, ProtectedRequest: corev1.ResourceList{}, ProtectedUsed: corev1.ResourceList{},
	}.Annotations()
	for _, key := range []string{
		deviceshare.AnnotationAllocated, deviceshare.AnnotationHint, deviceshare.AnnotationJoint, deviceshare.AnnotationPartitionSpec, deviceshare.AnnotationPartitions,
		gang.AnnotationName, gang.AnnotationMinAvailable, gang.AnnotationWaitingTime, gang.AnnotationTotalNumber, gang.AnnotationMode,
		gang.AnnotationGroups, gang.AnnotationMatchPolicy,
		networktopology.AnnotationSpec, networktopology.AnnotationPodRank, networktopology.AnnotationDomainAffinityKey,
		loadaware.AnnotationScalingFactors, loadaware.AnnotationAfterScheduled, loadaware.AnnotationAfterInitialized, loadaware.AnnotationThresholds,
		numa.AnnotationResourceSpec, numa.AnnotationTopologySpec, numa.AnnotationResourceStatus,
		quota.LabelName, quota.LabelPreemptible, quota.LabelParent, quota.LabelIsParent, quota.LabelAllowLent, quota.LabelAllowForceUpdate,
		quota.LabelTreeID, quota.LabelIsRoot, quota.AnnotationTotalResource, quota.AnnotationSharedWeight, quota.AnnotationNamespaces,
		quota.AnnotationStrictKeys, quota.AnnotationLendingLimit,
		reservation.LabelOrder, reservation.AnnotationRestrictedOptions, reservation.AnnotationSetAside, reservation.LabelIgnored,
		reservation.LabelDisablePreemptible, reservation.AnnotationAffinity, reservation.AnnotationExactMatch, reservation.AnnotationAllocated,
	} {
		annotations[key] = "x"
	}
	pod := placetest.NewPod("p", "")
	pod.Annotations = annotations
	assert.Empty(t, ListUnsupportedFieldWarnings([]runtime.Object{pod, nil, (*corev1.Pod)(nil)}))
}

func TestRequirementsOfDisabledAndInactiveRulesAreUnchecked(t *testing.T) {
	for _, c := range []struct {
		podYAML, expectedUnchecked string
		// isInactiveWithoutCustomResources is true if the rule is inactive without its custom resources.
		isInactiveWithoutCustomResources bool
	}{
		{"spec: {hostNetwork: true, hostUsers: false}", "declared node features", false},
		{"metadata: {labels: {" + gang.LabelPodGroup + ": g}}", "gang", false},
		{"metadata: {labels: {" + gang.LabelPluginsPodGroup + ": g}}", "gang", false},
		{"metadata: {labels: {" + gang.LabelName + ": g}}", "gang", false},
		{"metadata: {annotations: {" + gang.AnnotationName + ": g}}", "gang", false},
		{"metadata: {annotations: {" + reservation.AnnotationAffinity + ": '{}'}}", "reservation affinity", false},
		{"metadata: {labels: {" + quota.LabelName + ": team}}", "quota", true},
		{"metadata: {annotations: {" + numa.AnnotationResourceSpec + ": '{}'}}", "NUMA policy", true},
		{"metadata: {annotations: {" + numa.AnnotationTopologySpec + ": '{}'}}", "NUMA policy", true},
		{"metadata: {annotations: {" + deviceshare.AnnotationHint + ": '{}'}}", "device allocation policy", true},
		{"metadata: {annotations: {" + deviceshare.AnnotationJoint + ": '{}'}}", "device allocation policy", true},
		{"metadata: {annotations: {" + deviceshare.AnnotationPartitionSpec + ": '{}'}}", "device allocation policy", true},
	} {
		pods := []*corev1.Pod{decodeObject(t, "Pod", "p", c.podYAML).(*corev1.Pod)}
		pods[0].Name = "p"
		resultWithRuleDisabled := placement.NewSimulator(newTestCluster(t, "NodePorts: {}", placetest.NewNode("a", ""))).Place(t.Context(), pods, placement.Options{}).Results[0]
		require.Equal(t, []string{c.expectedUnchecked}, resultWithRuleDisabled.Unchecked, c.podYAML)
		resultWithRuleEnabled := placeObjects(t, placement.Options{}, placetest.NewNode("a", ""), pods[0])[0]
		if c.isInactiveWithoutCustomResources {
			require.Equal(t, []string{c.expectedUnchecked}, resultWithRuleEnabled.Unchecked, c.podYAML)
		} else {
			require.Empty(t, resultWithRuleEnabled.Node, c.podYAML)
		}
	}
}

// NodeDeclaredFeatures must skip a feature past its MaxVersion once there is one.
func TestNoDeclaredFeatureHasMaxVersion(t *testing.T) {
	for _, feature := range features.AllFeatures {
		assert.Nil(t, feature.MaxVersion(), feature.Name())
	}
}
