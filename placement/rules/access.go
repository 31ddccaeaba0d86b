package rules

import (
	"slices"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// ForkInventory returns a fork of the DRA state of c, which the caller owns. The devices of
// assumed pods and of reservations are allocated in it. It returns false if the rule
// DynamicResources is disabled. Like an attempt, it must not run concurrently with other
// calls on c.
func ForkInventory(c *placement.Cluster) (*allocator.Inventory, bool) {
	rule, ok := placement.RuleOf[*claimsRule](c)
	if !ok {
		return nil, false
	}
	rule.refreshReservationPlaceholderClaims(c)
	return rule.inventory.Fork(), true
}

// ForkQuotaLedger returns a fork of the quota state of c, including the charges of claims,
// which the caller owns. It returns false if the rule ElasticQuota is disabled. Like an
// attempt, it must not run concurrently with other calls on c.
func ForkQuotaLedger(c *placement.Cluster) (*quota.Ledger, bool) {
	rule, ok := placement.RuleOf[*quotaRule](c)
	if !ok {
		return nil, false
	}
	rule.syncDeviceCharges(c, nil)
	return rule.ledger.Fork(), true
}

// ListDeviceWarnings returns a sorted message for each quota of c that does not limit or
// guarantee DRA devices as it states, and for each placed reservation that lacks its devices.
// It reads every device.
func ListDeviceWarnings(c *placement.Cluster) (warnings []string) {
	if rule, ok := placement.RuleOf[*quotaRule](c); ok {
		warnings = rule.listDeviceWarnings(c)
	}
	if rule, ok := placement.RuleOf[*claimsRule](c); ok {
		rule.refreshReservationPlaceholderClaims(c)
		for name, state := range rule.claimStateByReservation.All() {
			if state.placeholderAllocationErr != nil {
				warnings = append(warnings, "reservation "+name+": its devices are not reserved: "+state.placeholderAllocationErr.Error())
			}
		}
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
}
