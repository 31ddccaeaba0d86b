package dracompat

// The allocation rules that Kubernetes 1.38 has and 1.37 does not.
const (
	// AdminAccessConsumesNothing: an admin allocation has no share and consumes no
	// capacity. Its capacity request is compared with the device's total, and its
	// valueFrom amounts with the counters' totals, both without rounding.
	AdminAccessConsumesNothing = isKube138

	// CapacityDomainDefaultsToDriver: a capacity name without a domain means
	// <driver>/<name>. If a device has both forms, the qualified one applies. A
	// request with both forms is an error on a device that has that capacity.
	CapacityDomainDefaultsToDriver = isKube138

	// SupportsSharedConsumableCapacity: a counter may have a consumptionPolicy, and a device
	// may consume it by valueFrom.
	SupportsSharedConsumableCapacity = isKube138

	// VersionsIgnoreBuildMetadata: constraints treat 1.0.0+a and 1.0.0+b as equal.
	VersionsIgnoreBuildMetadata = isKube138

	// UnsupportedAttributeFailsSelectorOnlyWhenRead: an attribute without a usable value fails
	// the selectors that read it, instead of all selectors on its device.
	UnsupportedAttributeFailsSelectorOnlyWhenRead = isKube138

	// ConstraintOnUnsupportedAttributeIsError: a constraint on such an attribute, or on a
	// list while ListTypeAttributes is off, is an error.
	ConstraintOnUnsupportedAttributeIsError = isKube138

	// ModeAllReportsPoolErrorFirst: allocationMode All fails only the node when a
	// pool is incomplete or invalid, even if a later request is invalid.
	ModeAllReportsPoolErrorFirst = isKube138

	// DistinctAttributeNeedsConsumableCapacity: distinctAttribute is an error while
	// ConsumableCapacity is off.
	DistinctAttributeNeedsConsumableCapacity = isKube138

	// NegativeCapacityRequestIsError: a negative capacity request is an error even if the
	// requestPolicy would round it up.
	NegativeCapacityRequestIsError = isKube138

	// RequestPolicyDefaultIsAlwaysAllowed: a policy's default is not checked against its
	// range or values, even if the Quantity is stored as a decimal, as 1.5Gi is.
	RequestPolicyDefaultIsAlwaysAllowed = isKube138

	// NegativeCounterInvalidatesPool: a counter with a negative total makes its
	// pool invalid.
	NegativeCounterInvalidatesPool = isKube138

	// ShareBlocksExclusiveUse: a device that is not shareable but still has an
	// allocated share is skipped, except for admin access.
	ShareBlocksExclusiveUse = isKube138

	// BindsToNodeNeedsBindingFeature: a device with bindsToNode is not selectable while
	// DeviceBindingAndStatus is off.
	BindsToNodeNeedsBindingFeature = isKube138

	// TryingBindingPoolsLastNeedsBindingFeature: pools with binding conditions are tried last only
	// while DeviceBindingAndStatus is on.
	TryingBindingPoolsLastNeedsBindingFeature = isKube138
)
