//go:build kube137

package rules

// versionSpecificUnreadFields lists the fields that only 1.37 has or leaves unread.
const versionSpecificUnreadFields = `PodStatus.volumeHealth PodSpec.securityContext Container.securityContext VolumeSource.projected
	ResourceRequirements.limits ContainerStatus.state`

var versionSpecificFieldCases = []fieldCase{
	{"PodStatus.nodeAllocatableResourceClaimStatuses", "",
		pending3CPUPodAndInfeasibleNodeB + "Pod q spec: {nodeName: a}, status: {<<nodeAllocatableResourceClaimStatuses: [{mapping: [{name: cpu, quantity: 3}]}]>>}"},
}
