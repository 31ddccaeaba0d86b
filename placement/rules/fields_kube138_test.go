//go:build !kube137

package rules

// versionSpecificUnreadFields lists the unread fields that only 1.38 has.
const versionSpecificUnreadFields = `PodStatus.volumeStatuses`

var versionSpecificFieldCases = []fieldCase{
	{"PodStatus.extraNodeAllocatableResources", "", pending3CPUPodAndInfeasibleNodeB + "Pod q spec: {nodeName: a}, status: {<<extraNodeAllocatableResources: [{requests: {cpu: 3}}]>>}"},
	{"ContainerStatus.state", "", pending3CPUPodAndInfeasibleNodeB + "Pod q spec: {nodeName: a}, status: {containerStatuses: [{name: removed, allocatedResources: {cpu: 3}, <<state: {running: {}}>>}]}"},
	{"PodSpec.podNetwork", "", "Pod p spec: {<<podNetwork: Isolated>>}"},
	{"PodSpec.securityContext", "", "Pod p spec: {<<securityContext: {seccompProfile: {type: OCI}}>>}"},
	{"Container.securityContext", "", "Pod p spec: {containers: [{<<securityContext: {cgroupOptions: {mountMode: ReadWrite}}>>}]}"},
	{"Container.hostCgroupNamespace", "", "Pod p spec: {containers: [{<<hostCgroupNamespace: true>>}]}"},
	{"ResourceRequirements.limits", "", "Pod p spec: {<<resources: {limits: {pids: 100}}>>}"},
	{"VolumeSource.projected", "", "Pod p spec: {volumes: [{projected: {sources: [{podCertificate: {keyType: <<MLDSA44|ED25519>>}}]}}]}"},
}
