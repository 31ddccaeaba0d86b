package rules

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// unreadFieldNamesByType lists, for each API type, the fields that need no fieldCase. Unless a
// comment says otherwise, no default plugin of kube-scheduler reads them.
var unreadFieldNamesByType = map[reflect.Type]string{
	reflect.TypeFor[metav1.ObjectMeta](): `generateName selfLink resourceVersion generation deletionGracePeriodSeconds finalizers managedFields ` +
		// These identify the object, and order the queue, for which the simulator uses the input order.
		`name uid creationTimestamp`,
	reflect.TypeFor[corev1.PodSpec](): `restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy serviceAccountName
		serviceAccount automountServiceAccountToken hostPID hostIPC shareProcessNamespace imagePullSecrets hostname subdomain hostAliases
		dnsConfig readinessGates enableServiceLinks setHostnameAsFQDN os hostnameOverride evictionResponders ` +
		// Admission converts the RuntimeClass to other fields. schedulerName selects the profile, not a node.
		`runtimeClassName schedulerName`,
	reflect.TypeFor[corev1.Container](): `name command args workingDir envFrom env resizePolicy volumeDevices livenessProbe readinessProbe
		startupProbe lifecycle terminationMessagePath terminationMessagePolicy imagePullPolicy stdin stdinOnce tty`,
	reflect.TypeFor[corev1.ContainerPort]():        `name containerPort`,
	reflect.TypeFor[corev1.ResourceRequirements](): `claims`,
	reflect.TypeFor[corev1.VolumeSource](): `hostPath emptyDir gitRepo secret nfs glusterfs flexVolume cephfs flocker downwardAPI fc configMap
		quobyte photonPersistentDisk scaleIO storageos image`,
	reflect.TypeFor[corev1.Affinity]():                 ``,
	reflect.TypeFor[corev1.NodeAffinity]():             ``,
	reflect.TypeFor[corev1.NodeSelectorTerm]():         ``,
	reflect.TypeFor[corev1.PodAffinity]():              ``,
	reflect.TypeFor[corev1.PodAntiAffinity]():          ``,
	reflect.TypeFor[corev1.PodAffinityTerm]():          ``,
	reflect.TypeFor[corev1.TopologySpreadConstraint](): ``,
	reflect.TypeFor[corev1.Toleration]():               `tolerationSeconds`,
	reflect.TypeFor[corev1.Taint]():                    `timeAdded`,
	reflect.TypeFor[corev1.PodResourceClaim]():         `name`,
	reflect.TypeFor[corev1.PodSchedulingGroup]():       ``,
	reflect.TypeFor[corev1.PodStatus](): `observedGeneration message reason hostIP hostIPs podIP podIPs qosClass ephemeralContainerStatuses resize ` +
		// DynamicResources reads this only to delete the claim of a failed binding.
		`extendedResourceClaimStatus`,
	reflect.TypeFor[corev1.ContainerStatus](): `name lastState ready restartCount image imageID containerID started volumeMounts user
		allocatedResourcesStatus stopSignal`,
	reflect.TypeFor[corev1.NodeSpec](): `podCIDR podCIDRs providerID configSource externalID`,
	reflect.TypeFor[corev1.NodeStatus](): `capacity phase conditions addresses daemonEndpoints nodeInfo volumesInUse volumesAttached config
		runtimeHandlers features`,
	reflect.TypeFor[schedulingv1beta1.PodGroupSpec]():                  `workloadRef`,
	reflect.TypeFor[schedulingv1beta1.PodGroupSchedulingPolicy]():      ``,
	reflect.TypeFor[schedulingv1beta1.GangSchedulingPolicy]():          ``,
	reflect.TypeFor[schedulingv1beta1.PodGroupSchedulingConstraints](): ``,
	reflect.TypeFor[schedulingv1beta1.DisruptionMode]():                ``,
	reflect.TypeFor[schedulingv1beta1.PodGroupStatus]():                `conditions`,
}

// Parts of fieldCase.objectListTemplate.
const (
	requiredTermsFieldName  = "requiredDuringSchedulingIgnoredDuringExecution"
	preferredTermsFieldName = "preferredDuringSchedulingIgnoredDuringExecution"

	containersRequesting3CPU = "containers: [{name: c, resources: {requests: {cpu: 3}}}]"
	// infeasibleNodeB makes node b infeasible.
	infeasibleNodeB = "Node b status: {allocatable: {pods: 0}}; "
	// pending3CPUPodAndInfeasibleNodeB has a pod that fits only if the other pods on node a request at most 1 cpu.
	pending3CPUPodAndInfeasibleNodeB = infeasibleNodeB + "Pod p spec: {" + containersRequesting3CPU + "}; "
	webPodOnNodeB                    = "Pod web metadata: {labels: {app: web}}, spec: {nodeName: b}; "
	// webPodOnPreferredNodeA has a pod on node a, and a pod on node b that makes the scores prefer node a.
	webPodOnPreferredNodeA           = "Pod web metadata: {labels: {app: web, hash: old}}, spec: {nodeName: a}; Pod large spec: {nodeName: b, " + containersRequesting3CPU + "}; "
	webLabelSelector                 = "labelSelector: {matchLabels: {app: web}}"
	podWithWebSpreadConstraintPrefix = "Pod p metadata: {labels: {app: web, hash: new}}, spec: {topologySpreadConstraints: [{" + webLabelSelector + ", "
	requiredHostSpreadFields         = "topologyKey: host, whenUnsatisfiable: DoNotSchedule, maxSkew: 1"
	podWithWebAntiAffinityPrefix     = "Pod p metadata: {labels: {hash: new}}, spec: {affinity: {podAntiAffinity: {" + requiredTermsFieldName + ": [{topologyKey: host, " + webLabelSelector
	taintedNodeA                     = "Node a spec: {taints: [{key: k, value: '1', effect: NoSchedule}]}; "
	hostPort80PodOnOnlyFeasibleNode  = infeasibleNodeB + "Pod q spec: {nodeName: a, containers: [{ports: [{hostPort: 80, hostIP: 10.0.0.1}]}]}; "
	deviceOnNodeB                    = "DeviceClass gpu; ResourceSlice s spec: {driver: d, nodeName: b, pool: {name: b, resourceSliceCount: 1}, devices: [{name: gpu0}]}; "
	oneDeviceClaimSpec               = "devices: {requests: [{name: r, exactly: {deviceClassName: gpu}}]}"
	// preemptorAndPodGroupPrefix is memberAndPodGroupPrefix for a pod that fits only if it evicts q.
	preemptorAndPodGroupPrefix = infeasibleNodeB + "Pod q spec: {nodeName: a, " + containersRequesting3CPU + "}; Pod p spec: {schedulingGroup: {podGroupName: g}, " + containersRequesting3CPU + "}; " +
		"PodGroup g spec: {schedulingPolicy: {basic: {}}, "
	memberAndPodGroupPrefix = "Pod p spec: {schedulingGroup: {podGroupName: g}}; PodGroup g spec: {schedulingPolicy: {basic: {}}, "
)

func formatNodeBWithDeclaredFeature(feature string) string {
	return "Node b status: {declaredFeatures: [" + feature + "]}; "
}

var fieldCases = []fieldCase{
	{"ObjectMeta.namespace", "", webPodOnPreferredNodeA + "Pod p metadata: {<<namespace: other>>}, spec: {affinity: {podAntiAffinity: {" + requiredTermsFieldName + ": [{topologyKey: host, " + webLabelSelector + "}]}}}"},
	{"ObjectMeta.labels", "", "Node b metadata: {<<labels: {k: v}>>}; Pod p spec: {nodeSelector: {k: v}}"},
	{"ObjectMeta.annotations", "", pending3CPUPodAndInfeasibleNodeB + `Node a metadata: {<<annotations: {node.koordinator.sh/reservation: '{"resources": {"cpu": 2}}'}>>}`},
	{"ObjectMeta.deletionTimestamp", "", "Pod p metadata: {<<deletionTimestamp: '2027-01-01T00:00:00Z'>>}"},
	{"ObjectMeta.ownerReferences", "ownerReferences", "Pod p metadata: {<<ownerReferences: [{kind: ReplicaSet, controller: true}]>>}"},

	{"PodSpec.containers Container.resources ResourceRequirements.requests", "", "Pod p spec: {containers: [{<<resources: {requests: {cpu: 5}}>>}]}"},
	{"PodSpec.initContainers", "", "Pod p spec: {<<initContainers: [{resources: {requests: {cpu: 5}}}]>>}"},
	{"Container.restartPolicy", "", "Pod p spec: {" + containersRequesting3CPU + ", initContainers: [{resources: {requests: {cpu: 3}}, <<restartPolicy: Always>>}]}"},
	{"PodSpec.overhead", "", "Pod p spec: {<<overhead: {cpu: 5}>>}"},
	{"PodSpec.resources", "", "Pod p spec: {<<resources: {requests: {cpu: 5}}>>}"},
	{"PodSpec.nodeName", "", pending3CPUPodAndInfeasibleNodeB + "Pod q spec: {nodeName: <<a|b>>, " + containersRequesting3CPU + "}"},
	{"PodSpec.nodeSelector", "", "Pod p spec: {<<nodeSelector: {host: b}>>}"},
	{"PodSpec.schedulingGates", "", "Pod p spec: {<<schedulingGates: [{name: g}]>>}"},
	{"PodSpec.priority", "", pending3CPUPodAndInfeasibleNodeB + "Pod q spec: {nodeName: a, <<priority: -1,>> " + containersRequesting3CPU + "}"},
	{"PodSpec.priorityClassName", "", pending3CPUPodAndInfeasibleNodeB + "PriorityClass low value: -1; Pod q spec: {nodeName: a, <<priorityClassName: low,>> " + containersRequesting3CPU + "}"},
	{"PodSpec.preemptionPolicy", "", infeasibleNodeB + "Pod q spec: {nodeName: a, " + containersRequesting3CPU + "}; Pod p spec: {priority: 1, <<preemptionPolicy: Never,>> " + containersRequesting3CPU + "}"},

	{"PodSpec.hostNetwork", "", formatNodeBWithDeclaredFeature("UserNamespacesHostNetworkSupport") + "Pod p spec: {hostUsers: false, <<hostNetwork: true>>}"},
	{"PodSpec.hostUsers", "", formatNodeBWithDeclaredFeature("UserNamespacesHostNetworkSupport") + "Pod p spec: {hostNetwork: true, <<hostUsers: false>>}"},
	{"Container.restartPolicyRules", "", "Pod p spec: {containers: [{<<restartPolicyRules: [{action: RestartAllContainers}]>>}]}"},
	{"Container.volumeMounts", "", "Pod p spec: {containers: [{<<volumeMounts: [{bindMountOptions: [noexec]}]>>}]}"},
	{"PodSpec.ephemeralContainers", "", "Pod p spec: {<<ephemeralContainers: [{volumeMounts: [{bindMountOptions: [noexec]}]}]>>}"},
	{"NodeStatus.declaredFeatures", "", formatNodeBWithDeclaredFeature("<<RestartAllContainersOnContainerExits|Other>>") + "Pod p spec: {containers: [{restartPolicyRules: [{action: RestartAllContainers}]}]}"},

	{"Container.ports ContainerPort.hostPort", "", hostPort80PodOnOnlyFeasibleNode + "Pod p spec: {containers: [{ports: [{<<hostPort: 80>>}]}]}"},
	{"ContainerPort.protocol", "", hostPort80PodOnOnlyFeasibleNode + "Pod p spec: {containers: [{ports: [{hostPort: 80, <<protocol: UDP>>}]}]}"},
	{"ContainerPort.hostIP", "", hostPort80PodOnOnlyFeasibleNode + "Pod p spec: {containers: [{ports: [{hostPort: 80, <<hostIP: 10.0.0.2>>}]}]}"},

	{"PodSpec.affinity Affinity.nodeAffinity NodeAffinity." + requiredTermsFieldName + " NodeSelectorTerm.matchExpressions", "",
		"Pod p spec: {<<affinity: {nodeAffinity: {" + requiredTermsFieldName + ": {nodeSelectorTerms: [{matchExpressions: [{key: host, operator: In, values: [b]}]}]}}}>>}"},
	{"NodeAffinity." + preferredTermsFieldName + " NodeSelectorTerm.matchFields", "",
		"Pod p spec: {<<affinity: {nodeAffinity: {" + preferredTermsFieldName + ": [{weight: 1, preference: {matchFields: [{key: metadata.name, operator: In, values: [b]}]}}]}}>>}"},
	{"Affinity.podAffinity PodAffinity." + requiredTermsFieldName, "", webPodOnNodeB + "Pod p spec: {<<affinity: {podAffinity: {" + requiredTermsFieldName + ": [{topologyKey: host, " + webLabelSelector + "}]}}>>}"},
	{"Affinity.podAntiAffinity PodAntiAffinity." + requiredTermsFieldName + " PodAffinityTerm.labelSelector", "",
		webPodOnPreferredNodeA + "Pod p spec: {affinity: {podAntiAffinity: {" + requiredTermsFieldName + ": [{topologyKey: host, <<" + webLabelSelector + ">>}]}}}"},
	{"PodAffinityTerm.topologyKey", "", webPodOnPreferredNodeA + "Pod p spec: {affinity: {podAntiAffinity: {" + requiredTermsFieldName + ": [{topologyKey: <<host|zone>>, " + webLabelSelector + "}]}}}"},
	{"PodAffinityTerm.namespaces", "", webPodOnPreferredNodeA + podWithWebAntiAffinityPrefix + ", <<namespaces: [other]>>}]}}}"},
	{"PodAffinityTerm.namespaceSelector", "", webPodOnPreferredNodeA + "Namespace ns; " + podWithWebAntiAffinityPrefix + ", <<namespaceSelector: {matchLabels: {k: v}}>>}]}}}"},
	{"PodAffinityTerm.matchLabelKeys", "", webPodOnPreferredNodeA + podWithWebAntiAffinityPrefix + ", <<matchLabelKeys: [hash]>>}]}}}"},
	{"PodAffinityTerm.mismatchLabelKeys", "", webPodOnPreferredNodeA + strings.Replace(podWithWebAntiAffinityPrefix, "new", "old", 1) + ", <<mismatchLabelKeys: [hash]>>}]}}}"},
	{"PodAffinity." + preferredTermsFieldName, "preferred terms", "Pod p spec: {affinity: {podAffinity: {<<" + preferredTermsFieldName + ": [{weight: 1}]>>}}}"},
	{"PodAntiAffinity." + preferredTermsFieldName, "preferred terms", "Pod q spec: {nodeName: a, affinity: {podAntiAffinity: {<<" + preferredTermsFieldName + ": [{weight: 1}]>>}}}"},

	{"PodSpec.topologySpreadConstraints TopologySpreadConstraint.maxSkew", "", webPodOnPreferredNodeA + podWithWebSpreadConstraintPrefix + "topologyKey: host, whenUnsatisfiable: DoNotSchedule, maxSkew: <<1|2>>}]}"},
	{"TopologySpreadConstraint.topologyKey", "", podWithWebSpreadConstraintPrefix + "topologyKey: <<host|zone>>, whenUnsatisfiable: DoNotSchedule, maxSkew: 1}]}"},
	{"TopologySpreadConstraint.whenUnsatisfiable", "ScheduleAnyway", podWithWebSpreadConstraintPrefix + "topologyKey: host, whenUnsatisfiable: <<ScheduleAnyway|DoNotSchedule>>, maxSkew: 1}]}"},
	{"TopologySpreadConstraint.labelSelector", "", webPodOnPreferredNodeA + "Pod p metadata: {labels: {app: web}}, spec: {topologySpreadConstraints: [{" + requiredHostSpreadFields + ", <<" + webLabelSelector + ">>}]}"},
	{"TopologySpreadConstraint.matchLabelKeys", "", webPodOnPreferredNodeA + podWithWebSpreadConstraintPrefix + requiredHostSpreadFields + ", <<matchLabelKeys: [hash]>>}]}"},
	{"TopologySpreadConstraint.minDomains", "", webPodOnPreferredNodeA + strings.Replace(webPodOnNodeB, "Pod web", "Pod web2", 1) + podWithWebSpreadConstraintPrefix + requiredHostSpreadFields + ", <<minDomains: 3>>}]}"},
	{"TopologySpreadConstraint.nodeAffinityPolicy", "", webPodOnPreferredNodeA + podWithWebSpreadConstraintPrefix + requiredHostSpreadFields + ", <<nodeAffinityPolicy: Ignore>>}], nodeSelector: {host: a}}"},
	{"TopologySpreadConstraint.nodeTaintsPolicy", "", taintedNodeA + webPodOnNodeB + podWithWebSpreadConstraintPrefix + requiredHostSpreadFields + ", <<nodeTaintsPolicy: Honor>>}]}"},

	{"NodeSpec.taints Taint.effect", "", infeasibleNodeB + "Node a spec: {taints: [{key: k, effect: <<NoSchedule|PreferNoSchedule>>}]}"},
	{"PodSpec.tolerations Toleration.key Taint.key", "", taintedNodeA + "Pod p spec: {tolerations: [{key: <<k|other>>, value: '1'}]}"},
	{"Toleration.value Taint.value", "", taintedNodeA + "Pod p spec: {tolerations: [{key: k, <<value: '1'>>}]}"},
	{"Toleration.effect", "", taintedNodeA + "Pod p spec: {tolerations: [{key: k, value: '1', <<effect: NoExecute>>}]}"},
	{"Toleration.operator", "", taintedNodeA + "Pod p spec: {tolerations: [{key: k, <<operator: Exists>>}]}"},
	{"Toleration.operator", "Gt or Lt", taintedNodeA + "Pod p spec: {tolerations: [{key: k, value: '0', <<operator: Gt>>}]}"},

	{"PodSpec.resourceClaims PodResourceClaim.resourceClaimName", "",
		deviceOnNodeB + "ResourceClaim c spec: {" + oneDeviceClaimSpec + "}; Pod p spec: {<<resourceClaims: [{name: r, resourceClaimName: c}]>>}"},
	{"PodResourceClaim.resourceClaimTemplateName", "",
		deviceOnNodeB + "ResourceClaimTemplate t spec: {spec: {" + oneDeviceClaimSpec + "}}; Pod p spec: {<<resourceClaims: [{name: r, resourceClaimTemplateName: t}]>>}"},
	{"PodStatus.resourceClaimStatuses", "", "Pod p spec: {resourceClaims: [{name: r, resourceClaimTemplateName: t}]}, status: {<<resourceClaimStatuses: [{name: r}]>>}"},
	{"NodeStatus.declaredFeatures", "", formatNodeBWithDeclaredFeature("<<DRAOptionalNodeOperations|Other>>") + "Pod p spec: {resourceClaims: [{name: r, resourceClaimName: c}]}; " +
		"ResourceClaim c status: {allocation: {devices: {results: [{driver: d, pool: shared, device: gpu0, skipNodeOperations: ['*']}]}}}"},
	{"", "nodeAllocatableResources", "ResourceSlice s spec: {driver: d, nodeName: b, pool: {name: b, resourceSliceCount: 1}, devices: [{name: cpu0, <<nodeAllocatableResources: {cpu: {}}>>}]}"},

	{"PodStatus.phase", "", pending3CPUPodAndInfeasibleNodeB + "Pod q spec: {nodeName: a, " + containersRequesting3CPU + "}, status: {<<phase: Succeeded>>}"},
	{"PodStatus.containerStatuses ContainerStatus.allocatedResources", "", pending3CPUPodAndInfeasibleNodeB + "Pod q spec: {nodeName: a}, status: {containerStatuses: [{name: c, <<allocatedResources: {cpu: 3}>>}]}"},
	{"PodStatus.initContainerStatuses ContainerStatus.resources", "",
		pending3CPUPodAndInfeasibleNodeB + "Pod q spec: {nodeName: a, initContainers: [{name: i, restartPolicy: Always}]}, status: {initContainerStatuses: [{name: i, <<resources: {requests: {cpu: 3}}>>}]}"},
	{"PodStatus.allocatedResources", "", pending3CPUPodAndInfeasibleNodeB + "Pod q spec: {nodeName: a}, status: {resources: {requests: {cpu: 1}}, allocatedResources: {cpu: <<3|1>>}}"},
	{"PodStatus.resources", "", pending3CPUPodAndInfeasibleNodeB + "Pod q spec: {nodeName: a}, status: {resources: {requests: {cpu: <<3|1>>}}, allocatedResources: {cpu: 1}}"},
	{"PodStatus.conditions", "", pending3CPUPodAndInfeasibleNodeB + "Pod q spec: {nodeName: a, " + containersRequesting3CPU + "}, " +
		"status: {containerStatuses: [{name: c, allocatedResources: {cpu: 1}}], <<conditions: [{type: PodResizePending, reason: Infeasible}]>>}"},
	{"PodStatus.startTime", "", infeasibleNodeB + "Pod p spec: {priority: 1, overhead: {cpu: 2}}; Pod q spec: {nodeName: a, overhead: {cpu: 2}}; " +
		"Pod r spec: {nodeName: a, overhead: {cpu: 2}}, status: {<<startTime: '2027-01-01T00:00:00Z'>>}"},
	{"PodStatus.nominatedNodeName", "", "Pod p status: {<<nominatedNodeName: b>>}"},

	{"NodeSpec.unschedulable", "", "Node a spec: {<<unschedulable: true>>}"},
	{"NodeSpec.podPreemptionPolicy", "podPreemptionPolicy", "Node a spec: {<<podPreemptionPolicy: {}>>}"},
	{"NodeStatus.allocatable", "", pending3CPUPodAndInfeasibleNodeB + "Node a status: {allocatable: {pods: 1, cpu: <<2|3>>}}"},
	{"NodeStatus.images Container.image", "status.images", "Node a status: {<<images: [{names: [app]}]>>}"},

	{"PodSpec.schedulingGroup PodSchedulingGroup.podGroupName", "", "Pod p spec: {<<schedulingGroup: {podGroupName: missing}>>}"},
	{"PodGroupSpec.schedulingPolicy PodGroupSchedulingPolicy.basic PodGroupSchedulingPolicy.gang GangSchedulingPolicy.minCount", "",
		"Pod p spec: {schedulingGroup: {podGroupName: g}}; PodGroup g spec: {schedulingPolicy: {<<gang: {minCount: 2}|basic: {}>>}}"},
	{"PodGroupSpec.disruptionMode DisruptionMode.all DisruptionMode.single", "", "Pod p spec: {priority: 1, " + containersRequesting3CPU + "}; " +
		"PodGroup g spec: {schedulingPolicy: {gang: {minCount: 1}}, disruptionMode: {<<all|single>>: {}}}; " +
		"Pod q spec: {nodeName: a, schedulingGroup: {podGroupName: g}, " + containersRequesting3CPU + "}; Pod r spec: {nodeName: b, schedulingGroup: {podGroupName: g}, " + containersRequesting3CPU + "}"},
	{"PodGroupSpec.parentCompositePodGroupName", "", memberAndPodGroupPrefix + "<<parentCompositePodGroupName: parent>>}"},
	{"PodGroupSpec.schedulingConstraints PodGroupSchedulingConstraints.topology", "", memberAndPodGroupPrefix + "<<schedulingConstraints: {topology: [{key: rack}]}>>}"},
	{"PodGroupSpec.resourceClaims PodGroupStatus.resourceClaimStatuses", "", deviceOnNodeB + "ResourceClaim c spec: {" + oneDeviceClaimSpec + "}; " +
		"Pod p spec: {schedulingGroup: {podGroupName: g}, resourceClaims: [{name: r, resourceClaimTemplateName: t}]}; " +
		"PodGroup g status: {resourceClaimStatuses: [{name: r, resourceClaimName: c}]}, " +
		"spec: {schedulingPolicy: {basic: {}}, <<resourceClaims: [{name: r, resourceClaimTemplateName: t}]>>}"},
	{"PodGroupSpec.priority", "", preemptorAndPodGroupPrefix + "priority: <<5|0>>}"},
	{"PodGroupSpec.priorityClassName", "", "PriorityClass high value: 5; " + preemptorAndPodGroupPrefix + "<<priorityClassName: high>>}"},
	{"PodGroupSpec.preemptionPolicy", "", preemptorAndPodGroupPrefix + "priority: 5, preemptionPolicy: <<Never|PreemptLowerPriority>>}"},
}

func listFieldCases() []fieldCase {
	cases := slices.Concat(fieldCases, versionSpecificFieldCases)
	for source := range strings.FieldsSeq(`persistentVolumeClaim ephemeral csi awsElasticBlockStore gcePersistentDisk azureDisk
		azureFile cinder vsphereVolume portworxVolume iscsi rbd`) {
		cases = append(cases, fieldCase{"VolumeSource." + source + " PodSpec.volumes", "spec.volumes", "Pod p spec: {volumes: [{<<" + source + "|emptyDir>>: {}}]}"})
	}
	return cases
}

func TestReadFieldsAreEnforcedOrReported(t *testing.T) {
	for _, c := range listFieldCases() {
		name, _, _ := strings.Cut(c.coveredFieldNames, " ")
		t.Run(name, c.assertEnforcedOrReported)
	}
}

// TestEveryAPIFieldIsClassified fails when k8s.io/api adds or removes a field. Check
// whether a default plugin reads the new field, and add it to fieldCases or unreadFieldNamesByType.
func TestEveryAPIFieldIsClassified(t *testing.T) {
	var tested, declared []string
	for _, c := range listFieldCases() {
		tested = append(tested, strings.Fields(c.coveredFieldNames)...)
	}
	classified := slices.Concat(slices.Compact(slices.Sorted(slices.Values(tested))), strings.Fields(versionSpecificUnreadFields))
	for apiType, names := range unreadFieldNamesByType {
		for name := range strings.FieldsSeq(names) {
			classified = append(classified, apiType.Name()+"."+name)
		}
		for field := range apiType.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			declared = append(declared, apiType.Name()+"."+name)
		}
	}
	assert.ElementsMatch(t, declared, classified)
}
