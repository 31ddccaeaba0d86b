package rules

import (
	"slices"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/quota"
)

// A quotaDevicePool is a resource pool that is in the cluster total of quotas.
type quotaDevicePool struct {
	node       string
	sliceNames []string
	// selectingClassNames has the names of the classes that select its devices, or deviceClassWildcard if it has no
	// usable device. An incomplete or invalid pool may fail requests of any class.
	selectingClassNames []string
	poolTotalErr        error
}

// syncPools updates the cluster totals. A slice may have moved between two stale pools, so
// it removes all of them first.
func (s *deviceQuotaSyncer) syncPools() {
	names, owner := s.stalePools.popAllKeys(), s.rule.owner
	for _, name := range names {
		if old, ok := s.pools.Get(name); ok {
			s.markBoundsStale(old)
			for _, slice := range old.sliceNames {
				s.poolsBySlice.Delete(owner, slice)
			}
			s.pools.Delete(owner, name)
			s.ledger.RemoveCapacity(name.String())
		}
	}
	for _, name := range names {
		if info := s.claimsRule.inventory.DescribePool(name); len(info.Slices) > 0 {
			s.addPool(name, info)
		}
	}
}

func (s *deviceQuotaSyncer) addPool(name allocator.PoolName, info allocator.PoolInfo) {
	for _, slice := range info.Slices {
		s.poolsBySlice.Set(s.rule.owner, slice, name)
	}
	total, err := s.computePoolTotal(info)
	if err == nil {
		err = s.ledger.SetCapacity(quota.Capacity{Name: name.String(), Node: info.Node, Amounts: total})
	}
	pool := quotaDevicePool{node: info.Node, sliceNames: info.Slices, selectingClassNames: listSelectingClassNames(info), poolTotalErr: err}
	s.pools.Set(s.rule.owner, name, pool)
	s.markBoundsStale(pool)
	claimsWithUnpublishedDevices, _ := s.claimsWithUnpublishedDevices.Get(name)
	s.rule.markClaimsStale(listKeys(&claimsWithUnpublishedDevices)...)
}

func listSelectingClassNames(pool allocator.PoolInfo) (names []string) {
	if len(pool.Devices) == 0 {
		return []string{deviceClassWildcard}
	}
	for _, device := range pool.Devices {
		for _, class := range device.Classes {
			if !slices.Contains(names, class.Name) {
				names = append(names, class.Name)
			}
		}
	}
	return names
}

func (s *deviceQuotaSyncer) computePoolTotal(pool allocator.PoolInfo) (quota.Amounts, error) {
	devices := make([]quota.PoolDevice, len(pool.Devices))
	for i, device := range pool.Devices {
		devices[i].Device = convertDevice(device.DeviceInfo)
		for _, class := range device.Classes {
			devices[i].Classes = append(devices[i].Classes, convertClass(class))
		}
	}
	return s.ledger.ComputePoolTotal(devices, convertCounters(pool.SharedCounters))
}

func (s *deviceQuotaSyncer) unindexClaimWithUnpublishedDevices(id quota.ClaimID, pools []allocator.PoolName) {
	for _, pool := range pools {
		claims := s.claimsWithUnpublishedDevices.EditOrAdd(s.rule.owner, pool)
		claims.Delete(s.rule.owner, id)
		if claims.Len() == 0 {
			s.claimsWithUnpublishedDevices.Delete(s.rule.owner, pool)
		}
	}
}
