package rules

import (
	"errors"
	"math"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/placement"
)

// ListPodClaims returns the claims in spec.resourceClaims of pod: those that exist in c, and
// those that its templates would generate. They are for reading only. It returns an error if a
// claim or template is missing, and nothing if the rule DynamicResources is disabled.
func ListPodClaims(c *placement.Cluster, pod *corev1.Pod) (claims []*resourceapi.ResourceClaim, err error) {
	if len(pod.Spec.ResourceClaims) == 0 {
		return nil, nil
	}
	rule, ok := placement.RuleOf[*claimsRule](c)
	if !ok {
		return nil, nil
	}
	records, rejection, err := rule.resolvePodClaims(pod)
	if rejection.Refused() {
		return nil, errors.New(rejection.String())
	}
	for _, record := range records {
		claims = append(claims, record.ResourceClaim)
	}
	return claims, err
}

// ListAllocatedClaims returns the allocated claims of c, including those of simulated
// placements, in no particular order. They are for reading only.
func ListAllocatedClaims(c *placement.Cluster) (claims []*resourceapi.ResourceClaim) {
	if rule, ok := placement.RuleOf[*claimsRule](c); ok {
		for _, record := range rule.claims.All() {
			if record.Status.Allocation != nil {
				claims = append(claims, record.ResourceClaim)
			}
		}
	}
	return claims
}

// CountMaxDevicesByClass returns, for each DeviceClass, an upper bound on the number of devices
// that claims can get on a node that [placement.Cluster.AddNodeFromTemplate] has added. The bound is
// math.MaxInt64 if a device of the class is shareable, or is in a multi-node pool.
func CountMaxDevicesByClass(c *placement.Cluster, nodeName string) map[string]int64 {
	counts := map[string]int64{}
	rule, ok := placement.RuleOf[*claimsRule](c)
	if !ok {
		return counts
	}
	isLocalByPool := map[allocator.PoolName]bool{}
	for _, obj := range c.ListNodeObjects(nodeName) {
		if slice, ok := obj.(*resourceapi.ResourceSlice); ok {
			isLocalByPool[allocator.PoolName{Driver: slice.Spec.Driver, Pool: slice.Spec.Pool.Name}] = true
		}
	}
	for _, slice := range rule.crossNodeIndex.multiNodeOrCounterConsumingSlices.All() {
		if slice.nodeName == nil {
			isLocalByPool[slice.pool] = false
		}
	}
	for pool, isLocal := range isLocalByPool {
		for _, device := range rule.inventory.DescribePool(pool).Devices {
			for _, class := range device.Classes {
				if device.Shareable || !isLocal {
					counts[class.Name] = math.MaxInt64
				} else if counts[class.Name] < math.MaxInt64 {
					counts[class.Name]++
				}
			}
		}
	}
	return counts
}
