package rules

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
)

// portsRule rejects nodes on which a requested host port is in use.
type portsRule struct {
	owner                *cow.Owner
	usedPortsByNodeIndex cow.Vector[[]corev1.ContainerPort] // by node index; the slices are immutable
	// portHashMasksByNodeIndex stores computePortHashMask of each node's ports. Most nodes pass on the
	// mask alone, which avoids the cache miss of reading their port list.
	portHashMasksByNodeIndex cow.Vector[uint64]
	cache                    stepsCache
}

var _ placement.Tracker = (*portsRule)(nil)

func newPortsRule(setup placement.Setup) (placement.Rule, error) {
	return &portsRule{owner: cow.NewOwner()}, requireNoArgs(setup)
}

func (r *portsRule) Fork() placement.Rule {
	r.owner = cow.NewOwner()
	return &portsRule{owner: cow.NewOwner(), usedPortsByNodeIndex: r.usedPortsByNodeIndex, portHashMasksByNodeIndex: r.portHashMasksByNodeIndex}
}

func (r *portsRule) Added(pod *placement.Pod, node *placement.Node) {
	if ports := pod.HostPorts(); len(ports) > 0 {
		r.setNodePorts(node.Index(), slices.Concat(ports, r.usedPortsByNodeIndex.GetOrZero(node.Index())))
	}
}

func (r *portsRule) Removed(pod *placement.Pod, node *placement.Node) {
	for _, port := range pod.HostPorts() {
		used := r.usedPortsByNodeIndex.GetOrZero(node.Index())
		portIndex := slices.Index(used, port)
		r.setNodePorts(node.Index(), slices.Concat(used[:portIndex], used[portIndex+1:]))
	}
}

func (r *portsRule) setNodePorts(nodeIndex int, ports []corev1.ContainerPort) {
	r.usedPortsByNodeIndex.Set(r.owner, nodeIndex, ports)
	r.portHashMasksByNodeIndex.Set(r.owner, nodeIndex, computePortHashMask(ports))
}

// computePortHashMask sets bit HostPort % 61 for each of ports, so disjoint masks imply no
// conflict. The modulus is prime because port numbers are often multiples of 10.
func computePortHashMask(ports []corev1.ContainerPort) (mask uint64) {
	for i := range ports {
		mask |= 1 << (ports[i].HostPort % 61)
	}
	return mask
}

func (r *portsRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	key := r.cache.keyBuffer[:0]
	for _, p := range a.Pod.HostPorts() {
		key = key.AppendInts(int64(p.HostPort)).AppendStrings(string(p.Protocol), p.HostIP)
	}
	if len(key) == 0 {
		return placement.Steps{}, nil
	}
	return r.cache.getOrBuild(key, func() (placement.Steps, error) { return r.buildSteps(a.Pod.HostPorts()), nil })
}

func (r *portsRule) buildSteps(requestedPorts []corev1.ContainerPort) placement.Steps {
	mask := computePortHashMask(requestedPorts)
	hasConflict := func(nodeIndex int) bool {
		return r.portHashMasksByNodeIndex.GetOrZero(nodeIndex)&mask != 0 && hasPortConflict(r.usedPortsByNodeIndex.GetOrZero(nodeIndex), requestedPorts)
	}
	return placement.Steps{
		AppendCapacityConditions: newPortCapacityConditionsStep(requestedPorts),
		Slots:                    countOneSlot,
		FilterAll:                func(nodeIndexes []int) []int { return slices.DeleteFunc(nodeIndexes, hasConflict) },
		Filter: func(node *placement.Node) (rejection placement.Reason) {
			if hasConflict(node.Index()) {
				rejection = newRejection(CodeHostPort, "node(s) had a requested host port in use")
			}
			return rejection
		},
	}
}

func hasPortConflict(usedPorts, requestedPorts []corev1.ContainerPort) bool {
	for i := range usedPorts {
		for j := range requestedPorts {
			if resources.PortsConflict(usedPorts[i], requestedPorts[j]) {
				return true
			}
		}
	}
	return false
}
