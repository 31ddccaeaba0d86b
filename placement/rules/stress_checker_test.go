package rules

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/gang/kueue"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// A stressChecker verifies a cluster from its pod, node and claim objects. It reads no state
// of any rule.
type stressChecker struct {
	maxCPUsByTeam, reservedCPUsByNode, maxPinnedCPUsByNode map[string]int64
	claimsByPod                                            map[types.UID][]*resourceapi.ResourceClaim
}

func newStressChecker() stressChecker {
	return stressChecker{map[string]int64{}, map[string]int64{}, map[string]int64{}, map[types.UID][]*resourceapi.ResourceClaim{}}
}

func (s stressChecker) recordClaims(result placement.Result) {
	var claims []*resourceapi.ResourceClaim
	for _, obj := range result.Written {
		if claim, ok := obj.(*resourceapi.ResourceClaim); ok {
			claims = append(claims, claim)
		}
	}
	s.claimsByPod[result.Pod.UID] = claims
}

// usageTotals has the usage and the limit of each resource, by a description of it.
type usageTotals struct{ used, limits map[string]int64 }

func (u usageTotals) addUsage(amount, limit int64, format string, args ...any) {
	name := fmt.Sprintf(format, args...)
	u.used[name] += amount
	u.limits[name] = limit
}

func (s stressChecker) checkClusterInvariants(c *placement.Cluster) error {
	var errs []error
	totals := usageTotals{map[string]int64{}, map[string]int64{}}
	membersByGang, racksByGang := map[string][]*corev1.Pod{}, map[string]string{}
	for node := range c.Nodes() {
		unusedReservedCPUs := s.reservedCPUsByNode[node.Name()]
		for _, assigned := range node.Pods() {
			pod := assigned.Object
			errs = append(errs, s.addPodUsage(totals, pod, node.Object))
			if pod.Annotations[reservation.AnnotationAllocated] != "" {
				unusedReservedCPUs -= pod.Spec.Containers[0].Resources.Requests.Cpu().Value()
			}
			name := pod.Annotations[gang.AnnotationName]
			membersByGang[name] = append(membersByGang[name], pod)
			if rack, ok := racksByGang[name]; ok && pod.Annotations[kueue.AnnotationRequiredTopology] != "" && rack != node.Object.Labels["rack"] {
				errs = append(errs, fmt.Errorf("gang %s is in several racks", name))
			}
			racksByGang[name] = node.Object.Labels["rack"]
		}
		totals.addUsage(max(unusedReservedCPUs, 0), node.Object.Status.Allocatable.Cpu().Value(), "CPUs of node %s", node.Name())
	}
	for name, used := range totals.used {
		if used > totals.limits[name] {
			errs = append(errs, fmt.Errorf("%s: %d used of %d", name, used, totals.limits[name]))
		}
	}
	delete(membersByGang, "")
	for name, members := range membersByGang {
		minCount, err := strconv.Atoi(members[0].Annotations[gang.AnnotationMinAvailable])
		if err == nil && len(members) < minCount {
			err = fmt.Errorf("gang %s has %d running members of at least %d", name, len(members), minCount)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (s stressChecker) addPodUsage(totals usageTotals, pod *corev1.Pod, node *corev1.Node) error {
	requests := pod.Spec.Containers[0].Resources.Requests
	totals.addUsage(requests.Cpu().Value(), node.Status.Allocatable.Cpu().Value(), "CPUs of node %s", node.Name)
	totals.addUsage(requests.Cpu().Value(), s.maxCPUsByTeam[pod.Namespace], "CPUs of quota %s", pod.Namespace)
	if maxPinnedCPUs, hasStaticPolicy := s.maxPinnedCPUsByNode[node.Name]; hasStaticPolicy && pod.Spec.Containers[0].Resources.Limits != nil {
		totals.addUsage(requests.Cpu().Value(), maxPinnedCPUs, "pinned CPUs of node %s", node.Name)
	}
	if pod.Spec.Affinity != nil {
		totals.addUsage(1, 1, "replicas of %s, which have anti-affinity, on node %s", pod.Labels["app"], node.Name)
	}
	if selected := pod.Spec.NodeSelector[corev1.LabelHostname]; pod.Spec.NodeName != node.Name || selected != "" && selected != node.Name {
		return fmt.Errorf("pod %s is on node %s, with spec.nodeName %q and node selector %q", pod.Name, node.Name, pod.Spec.NodeName, selected)
	}
	return errors.Join(s.addClaimUsage(totals, pod), addGPUUsage(totals, pod), addCPUSetUsage(totals, pod))
}

func (s stressChecker) addClaimUsage(totals usageTotals, pod *corev1.Pod) error {
	deviceCount := 0
	for _, claim := range s.claimsByPod[pod.UID] {
		for _, result := range claim.Status.Allocation.Devices.Results {
			totals.addUsage(1, 1, "device %s/%s", result.Pool, result.Device)
			if result.Pool == pod.Spec.NodeName {
				deviceCount++
			}
		}
	}
	if deviceCount != len(pod.Spec.ResourceClaims) {
		return fmt.Errorf("pod %s has %d devices of its node for %d claims", pod.Name, deviceCount, len(pod.Spec.ResourceClaims))
	}
	return nil
}

func addGPUUsage(totals usageTotals, pod *corev1.Pod) error {
	requested, ok := pod.Spec.Containers[0].Resources.Requests[deviceshare.ResourceGPU]
	if !ok {
		return nil
	}
	var allocation deviceshare.Allocation
	if err := json.Unmarshal([]byte(pod.Annotations[deviceshare.AnnotationAllocated]), &allocation); err != nil {
		return fmt.Errorf("pod %s: GPU allocation: %w", pod.Name, err)
	}
	var allocatedPercent int64
	for _, grant := range allocation[deviceshare.GPU] {
		percent := grant.Resources[deviceshare.ResourceGPUCore]
		allocatedPercent += percent.Value()
		totals.addUsage(percent.Value(), 100, "GPU %d of node %s", grant.Minor, pod.Spec.NodeName)
	}
	if allocatedPercent != requested.Value() {
		return fmt.Errorf("pod %s has %d percent of a GPU for a request of %d", pod.Name, allocatedPercent, requested.Value())
	}
	return nil
}

func addCPUSetUsage(totals usageTotals, pod *corev1.Pod) error {
	annotation := pod.Annotations[numa.AnnotationResourceStatus]
	if annotation == "" {
		return nil
	}
	var status struct {
		CPUSet string `json:"cpuset"`
	}
	decodeErr := json.Unmarshal([]byte(annotation), &status)
	cpus, parseErr := cpuset.Parse(status.CPUSet)
	for _, id := range cpus.List() {
		totals.addUsage(1, 1, "exclusive CPU %d of node %s", id, pod.Spec.NodeName)
	}
	return errors.Join(decodeErr, parseErr)
}
