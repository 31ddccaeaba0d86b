package quota

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// The parts of the keys that Volcano uses for a device count and for a capacity.
const (
	deviceCountAliasPrefix = "deviceclass/"
	capacityKeyInfix       = ".deviceclass/"
)

// GetDeviceCountKey returns the key that counts the allocated devices of class:
// "<class>.deviceclass.resource.k8s.io/devices". A quota may also spell it
// "deviceclass/<class>".
func GetDeviceCountKey(class string) corev1.ResourceName {
	return corev1.ResourceName(class + corev1.ResourceClaimsPerClass)
}

// getImplicitExtendedResourceName returns the extended resource name that every class has.
func getImplicitExtendedResourceName(class string) corev1.ResourceName {
	return corev1.ResourceName(resourceapi.ResourceDeviceClassPrefix + class)
}

func getCapacityKey(class, capacity string) corev1.ResourceName {
	return corev1.ResourceName(capacity + capacityKeyInfix + class)
}

// canonicalizeKey returns the GetDeviceCountKey form of "deviceclass/<class>", and
// any other key unchanged.
func canonicalizeKey(key corev1.ResourceName) corev1.ResourceName {
	if class, ok := strings.CutPrefix(string(key), deviceCountAliasPrefix); ok {
		return GetDeviceCountKey(class)
	}
	return key
}

// parseDeviceClassAliases records the keys that quota spells "deviceclass/<class>".
func (spec *quotaSpec) parseDeviceClassAliases(quota *ElasticQuota) *field.Error {
	for _, list := range []corev1.ResourceList{quota.Spec.Max, quota.Spec.Min} {
		for key := range list {
			if canonicalizeKey(key) != key {
				spec.deviceClassAliasKeys = append(spec.deviceClassAliasKeys, key)
			}
		}
	}
	slices.Sort(spec.deviceClassAliasKeys)
	spec.deviceClassAliasKeys = slices.Compact(spec.deviceClassAliasKeys)
	for _, alias := range spec.deviceClassAliasKeys {
		canonical := canonicalizeKey(alias)
		_, inMax := quota.Spec.Max[canonical]
		_, inMin := quota.Spec.Min[canonical]
		if inMax || inMin {
			return field.Invalid(field.NewPath("spec"), alias, fmt.Sprintf("counts the same devices as %q; use one of the two keys", canonical))
		}
	}
	return nil
}

// getDeclaredKey returns name as the quota spells it.
func (spec *quotaSpec) getDeclaredKey(name internedResourceName) corev1.ResourceName {
	for _, alias := range spec.deviceClassAliasKeys {
		if canonicalizeKey(alias) == name.Value() {
			return alias
		}
	}
	return name.Value()
}

// ListLimitedKeys returns the sorted keys in the max of any active group, with
// device counts in the form of [GetDeviceCountKey]. It reads every group.
func (l *Ledger) ListLimitedKeys() []corev1.ResourceName {
	l.mu.RLock()
	defer l.mu.RUnlock()
	keys := sets.New[corev1.ResourceName]()
	for slot := range l.groups.GetSlotUpperBound() {
		if spec := l.groups.At(slot).spec; spec != nil {
			for _, bounds := range spec.settingsByResource {
				keys.Insert(bounds.name.Value())
			}
		}
	}
	return sets.List(keys)
}

// ListIneffectiveMinWarnings returns a sorted message for each min that has no effect because
// the cluster total of its key is [Unbounded]. It reads every group.
func (l *Ledger) ListIneffectiveMinWarnings() (warnings []string) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for slot := builtinGroupCount; int(slot) < l.groups.GetSlotUpperBound(); slot++ {
		spec := l.getGroup(slot).spec
		if spec == nil || spec.treeID != "" {
			continue
		}
		for i, bounds := range spec.settingsByResource {
			rootAccount := l.getGroup(rootSlot).findAccount(bounds.name, i)
			if bounds.min > 0 && rootAccount.clusterCapacity.ClampToNonNegativeInt64() == Unbounded {
				warnings = append(warnings, fmt.Sprintf(
					"ElasticQuota %q: %s is not guaranteed: the key counts shareable devices or overlapping partitions, so only max is enforced",
					spec.name, minPath.Key(string(spec.getDeclaredKey(bounds.name)))))
			}
		}
	}
	slices.Sort(warnings)
	return warnings
}
