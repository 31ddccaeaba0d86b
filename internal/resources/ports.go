package resources

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

// ListHostPorts returns the host ports of a pod's containers and sidecars.
func ListHostPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	add := func(container *corev1.Container) {
		for _, port := range container.Ports {
			if port.HostPort > 0 {
				ports = append(ports, port)
			}
		}
	}
	spec := &pod.Spec
	for i := range spec.InitContainers {
		if isSidecar(&spec.InitContainers[i]) {
			add(&spec.InitContainers[i])
		}
	}
	for i := range spec.Containers {
		add(&spec.Containers[i])
	}
	return ports
}

// PortsConflict reports whether two host ports cannot be used on one node.
func PortsConflict(a, b corev1.ContainerPort) bool {
	const anyAddress = "0.0.0.0"
	if a.HostPort != b.HostPort || cmp.Or(a.Protocol, corev1.ProtocolTCP) != cmp.Or(b.Protocol, corev1.ProtocolTCP) {
		return false
	}
	hostIPA, hostIPB := cmp.Or(a.HostIP, anyAddress), cmp.Or(b.HostIP, anyAddress)
	return hostIPA == hostIPB || hostIPA == anyAddress || hostIPB == anyAddress
}
