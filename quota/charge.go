package quota

import (
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/int128"
)

// podChargeMultipliers are the factors by which a pod's request counts in each total.
type podChargeMultipliers struct{ requested, used, terminating int64 }

func (st podState) getMultipliers() podChargeMultipliers {
	var multipliers podChargeMultipliers
	if st.countsAsDemand() {
		multipliers.requested = 1
	}
	if st.isBoundOrReserved() {
		multipliers.used = 1
		if st.pod.isTerminating {
			multipliers.terminating = 1
		}
	}
	return multipliers
}

func (p podChargeMultipliers) subtract(q podChargeMultipliers) podChargeMultipliers {
	return podChargeMultipliers{p.requested - q.requested, p.used - q.used, p.terminating - q.terminating}
}

// chargePod adds the request of pod, times multipliers, to the group in groupSlot and
// its ancestors.
func (s *ledgerState) chargePod(groupSlot int32, pod *Prepared, multipliers podChargeMultipliers) {
	if multipliers == (podChargeMultipliers{}) {
		return
	}
	s.chargeAmounts(groupSlot, pod.request, pod.isNonPreemptible, multipliers)
	if perDevice := pod.listSharedDeviceAmounts(); len(perDevice) > 0 && multipliers.used != 0 {
		// The claims that share a device can differ in being non-preemptible or terminating,
		// so the amounts of the device count as neither.
		multipliers.terminating = 0
		for _, amount := range s.updateDeviceReferenceCounts(deviceDeduplicationScope{groupSlot: groupSlot}, perDevice, multipliers.used) {
			s.chargeAmounts(groupSlot, amountList{amount}, false, multipliers)
		}
	}
}

func (s *ledgerState) chargeAmounts(groupSlot int32, amounts amountList, isNonPreemptible bool, multipliers podChargeMultipliers) {
	path := s.appendGroupAndAncestors(groupSlot, true, make([]*quotaGroup, 0, typicalTreeDepth))
	var change usageTotals
	for i := range path[0].accounts {
		account := &path[0].accounts[i]
		amount := amounts.get(account.name)
		if amount == 0 {
			continue
		}
		change.requested, change.used = int128.FromInt64(multipliers.requested*amount), int128.FromInt64(multipliers.used*amount)
		if isNonPreemptible {
			change.nonPreemptibleRequested, change.nonPreemptibleUsed = change.requested, change.used
		}
		if s.isUsageGuaranteed {
			change.usedOrChildGuaranteeSum = change.used
		}
		if multipliers.terminating != 0 {
			account.terminatingUsage.Add(multipliers.terminating * amount)
		}
		s.propagateChange(path, account.name, i, &change)
	}
}

// chargePodNode adds pod to the usage of its node, if it has one, or subtracts it
// if sign is -1.
func (s *ledgerState) chargePodNode(pod *Prepared, sign int64) {
	if pod.nodeKey == (cow.HashedKey{}) {
		return
	}
	s.addToNodeAndPrune(pod.nodeKey, pod.request, 0, sign)
	if perDevice := pod.listSharedDeviceAmounts(); len(perDevice) > 0 {
		s.addToNodeAndPrune(pod.nodeKey, s.updateDeviceReferenceCounts(deviceDeduplicationScope{noSlot, pod.nodeKey}, perDevice, sign), 0, sign)
	}
}
