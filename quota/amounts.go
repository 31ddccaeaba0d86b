package quota

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/int128"
	"github.com/kallot/kallot/internal/resources"
)

// An int128Sum is 128 bits wide, so that no set of pods or quotas can overflow it.
type int128Sum = int128.Int

// An internedResourceName is an interned name, and compares as a pointer. Unlike a
// resources.ID it is valid in every fork, and is freed with its last reference.
type internedResourceName struct {
	unique.Handle[corev1.ResourceName]
}

func internResourceName(name corev1.ResourceName) internedResourceName {
	return internedResourceName{unique.Make(name)}
}

func (n internedResourceName) String() string { return string(n.Value()) }

func (n internedResourceName) formatAmount(value int64) string {
	quantity := resources.List{{Name: n.Value(), Amount: value}}.ToResourceList()[n.Value()]
	return quantity.String()
}

// An amountList is a resources.List with interned names.
type amountList []resourceAmount

type resourceAmount struct {
	name  internedResourceName
	value int64
}

func newAmountList(list resources.List) amountList {
	a := make(amountList, len(list))
	for i, e := range list {
		a[i] = resourceAmount{internResourceName(e.Name), e.Amount}
	}
	return a
}

func (a amountList) get(name internedResourceName) int64 {
	for i := range a {
		if a[i].name == name {
			return a[i].value
		}
	}
	return 0
}

func (a amountList) has(name internedResourceName) bool {
	return slices.ContainsFunc(a, func(amount resourceAmount) bool { return amount.name == name })
}

func (a amountList) sortByName() {
	slices.SortFunc(a, func(x, y resourceAmount) int { return cmp.Compare(x.name.Value(), y.name.Value()) })
}

// addSaturating adds b to a. It saturates, so the result is only valid for
// comparison.
func (a *amountList) addSaturating(b amountList) {
	for addendIndex, x := range b {
		if i := slices.IndexFunc(*a, func(y resourceAmount) bool { return y.name == x.name }); i >= 0 {
			(*a)[i].value = checked.SaturatingAdd((*a)[i].value, x.value)
		} else {
			*a = append(slices.Grow(*a, len(b)-addendIndex), x)
		}
	}
}

func parseAmounts(list corev1.ResourceList, path *field.Path) (amountList, *field.Error) {
	return parseResourceList(list, path, false)
}

// parseLimits is parseAmounts that also accepts a cpu quantity that overflows
// only in millicores, which is how Koordinator writes "unlimited".
func parseLimits(list corev1.ResourceList, path *field.Path) (amountList, *field.Error) {
	return parseResourceList(list, path, true)
}

func parseResourceList(list corev1.ResourceList, path *field.Path, allowsMillicoreOverflow bool) (amountList, *field.Error) {
	parsed := make(amountList, 0, len(list))
	names := make([]corev1.ResourceName, 0, typicalResourceCount)
	for name := range list {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		quantity := list[name]
		value, err := resources.ToAmount(name, quantity)
		if allowsMillicoreOverflow && errors.Is(err, resources.ErrTooLarge) {
			_, err = resources.ToAmount("", quantity)
		}
		if err != nil {
			return nil, apis.NewMalformedError(path.Key(string(name)), err)
		}
		parsed = append(parsed, resourceAmount{internResourceName(canonicalizeKey(name)), value})
	}
	parsed.sortByName()
	return parsed, nil
}

// Amounts maps quota keys to amounts: millicores for cpu, and otherwise whole units.
type Amounts map[corev1.ResourceName]int64

// addAmount adds a non-negative value to key, and saturates.
func (a Amounts) addAmount(key corev1.ResourceName, value int64) {
	if value > 0 {
		a[key] = checked.SaturatingAdd(a[key], value)
	}
}

func (a Amounts) addAll(other Amounts) {
	for key, value := range other {
		a.addAmount(key, value)
	}
}

// toList returns a with canonical keys, sorted. An error names fieldName.
func (a Amounts) toList(fieldName string) (amountList, error) {
	if len(a) == 0 {
		return nil, nil
	}
	list := make(amountList, 0, len(a))
	for key, value := range a {
		if value < 0 {
			return nil, validateNonNegative(fieldName, a)
		}
		list.addSaturating(amountList{{internResourceName(canonicalizeKey(key)), value}})
	}
	list.sortByName()
	return list, nil
}

// validateNonNegative returns an error for the first negative entry of amounts.
func validateNonNegative[K ~string](fieldName string, amounts map[K]int64) error {
	var negativeKeys []K
	for key, value := range amounts {
		if value < 0 {
			negativeKeys = append(negativeKeys, key)
		}
	}
	if len(negativeKeys) == 0 {
		return nil
	}
	key := slices.Min(negativeKeys)
	return fmt.Errorf("%s[%s] is %d, but must not be negative", fieldName, key, amounts[key])
}
