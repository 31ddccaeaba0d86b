package quota

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/resources"
)

// MaxResources is the most resources that one quota may list.
const MaxResources = 256

// A quotaSpec is a decoded ElasticQuota. It is immutable.
type quotaSpec struct {
	quotaMetadata
	settingsByResource          []resourceSettings // one for each resource in max (or in min, for a namespace quota), sorted by name
	namespaces                  []string
	keysRequiringMaxAtLeastUsed []corev1.ResourceName
	deviceClassAliasKeys        []corev1.ResourceName // the keys spelled "deviceclass/<class>", sorted
}

type quotaMetadata struct {
	name, namespace                                       string
	parentName                                            string // empty for a built-in group or the root of a separate tree
	treeID                                                string
	isParent, isSeparateTreeRoot, isExemptFromMinSumCheck bool
	isNamespaceQuota                                      bool // a namespace quota; see isNamespaceQuota
}

// resourceSettings are a quota's settings for one resource.
type resourceSettings struct {
	name              internedResourceName
	min, max, weight  int64
	nonLendableMin    int64 // the part of min that is not lent
	separateTreeTotal int64 // what the root of a separate tree distributes
	hasMin            bool
}

var rootSpec = &quotaSpec{quotaMetadata: quotaMetadata{name: RootGroup, isParent: true}}

func (spec *quotaSpec) isBuiltin() bool { return isBuiltinName(spec.name) }

func isBuiltinName(name string) bool {
	return name == RootGroup || name == SystemGroup || name == DefaultGroup
}

// hasSameEffectAs reports whether other, which may be nil, has the same effect on the tree.
func (spec *quotaSpec) hasSameEffectAs(other *quotaSpec) bool {
	return other != nil && spec.quotaMetadata == other.quotaMetadata &&
		slices.Equal(spec.settingsByResource, other.settingsByResource) && slices.Equal(spec.namespaces, other.namespaces) && slices.Equal(spec.deviceClassAliasKeys, other.deviceClassAliasKeys)
}

func (spec *quotaSpec) listResourceNames() []string {
	names := make([]string, len(spec.settingsByResource))
	for i, b := range spec.settingsByResource {
		names[i] = b.name.String()
	}
	return names
}

var (
	minPath = field.NewPath("spec", "min")
	maxPath = field.NewPath("spec", "max")
)

// parseSpec decodes quota, and validates everything that does not depend on other
// quotas.
func parseSpec(quota *ElasticQuota, isUsageGuaranteed bool) (*quotaSpec, error) {
	spec := &quotaSpec{quotaMetadata: quotaMetadata{
		name:                    GetGroupName(quota),
		isNamespaceQuota:        isNamespaceQuota(quota),
		namespace:               quota.Namespace,
		parentName:              cmp.Or(quota.Labels[LabelParent], RootGroup),
		treeID:                  quota.Labels[LabelTreeID],
		isParent:                quota.Labels[LabelIsParent] == "true",
		isSeparateTreeRoot:      quota.Labels[LabelIsRoot] == "true",
		isExemptFromMinSumCheck: quota.Labels[LabelAllowForceUpdate] == "true",
	}}
	err := cmp.Or(
		spec.parseDeviceClassAliases(quota),
		spec.parseBounds(quota),
		spec.parseWeights(quota),
		spec.parseLending(quota, isUsageGuaranteed),
		spec.parseSeparateTreeTotalAndClearParent(quota),
		decodeAnnotation(quota, AnnotationNamespaces, &spec.namespaces),
		decodeAnnotation(quota, AnnotationStrictKeys, &spec.keysRequiringMaxAtLeastUsed),
	)
	if err != nil {
		return nil, fmt.Errorf("ElasticQuota %q: %w", quota.Name, err)
	}
	if spec.isNamespaceQuota {
		spec.namespaces = append(spec.namespaces, spec.namespace)
	}
	slices.Sort(spec.namespaces)
	spec.namespaces = slices.Compact(spec.namespaces)
	return spec, nil
}

func (spec *quotaSpec) parseBounds(quota *ElasticQuota) *field.Error {
	if n := max(len(quota.Spec.Max), len(quota.Spec.Min)); n > MaxResources {
		return field.TooMany(field.NewPath("spec"), n, MaxResources)
	}
	limits, maxErr := parseLimits(quota.Spec.Max, maxPath)
	mins, minErr := parseAmounts(quota.Spec.Min, minPath)
	if err := cmp.Or(maxErr, minErr); err != nil {
		return err
	}
	if spec.isNamespaceQuota {
		limits = addUnlimitedForMinOnly(limits, mins)
	}
	spec.settingsByResource = make([]resourceSettings, len(limits))
	for i, limit := range limits {
		spec.settingsByResource[i] = resourceSettings{
			name: limit.name, max: limit.value, weight: limit.value,
			min: mins.get(limit.name), hasMin: mins.has(limit.name),
		}
	}
	for _, a := range mins {
		name, minValue := a.name, a.value
		if !limits.has(name) {
			return field.Required(maxPath.Key(string(spec.getDeclaredKey(name))), "each resource in min must be in max")
		}
		if limit := limits.get(name); minValue > limit {
			return field.Invalid(minPath.Key(string(spec.getDeclaredKey(name))), name.formatAmount(minValue), "above max, which is "+name.formatAmount(limit))
		}
	}
	return nil
}

// addUnlimitedForMinOnly returns limits with an unlimited entry for each resource that
// only mins lists.
func addUnlimitedForMinOnly(limits, mins amountList) amountList {
	for _, amount := range mins {
		if !limits.has(amount.name) {
			limits = append(limits, resourceAmount{amount.name, math.MaxInt64})
		}
	}
	limits.sortByName()
	return limits
}

func (spec *quotaSpec) parseWeights(quota *ElasticQuota) *field.Error {
	weights, err := spec.parseAnnotatedAmounts(quota, AnnotationSharedWeight)
	// Weights that are all zero count as none.
	if slices.ContainsFunc(weights, func(w annotatedResourceAmount) bool { return w.value > 0 }) {
		for _, w := range weights {
			w.weight = w.value
		}
	}
	return err
}

func (spec *quotaSpec) parseLending(quota *ElasticQuota, isUsageGuaranteed bool) *field.Error {
	if isUsageGuaranteed || quota.Labels[LabelAllowLent] == "false" {
		for i := range spec.settingsByResource {
			spec.settingsByResource[i].nonLendableMin = spec.settingsByResource[i].min
		}
	}
	limits, err := spec.parseAnnotatedAmounts(quota, AnnotationLendingLimit)
	if !isUsageGuaranteed {
		for _, limit := range limits {
			limit.nonLendableMin = max(limit.min-limit.value, 0)
		}
	}
	return err
}

// parseSeparateTreeTotalAndClearParent clears the parent of the groups that do not share the cluster
// total: built-in groups and roots of separate trees.
func (spec *quotaSpec) parseSeparateTreeTotalAndClearParent(quota *ElasticQuota) *field.Error {
	totals, err := spec.parseAnnotatedAmounts(quota, AnnotationTotalResource)
	switch {
	case quota.Name == "":
		return field.Required(field.NewPath("metadata", "name"), "")
	case spec.isBuiltin():
		spec.quotaMetadata = quotaMetadata{name: spec.name, namespace: spec.namespace}
	case spec.treeID == "" || spec.parentName != RootGroup:
	case !spec.isSeparateTreeRoot:
		return field.Required(apis.NewLabelPath(LabelIsRoot), "a top-level quota with a tree-id is the root of that tree")
	case quota.Annotations[AnnotationTotalResource] == "":
		return field.Required(apis.NewAnnotationPath(AnnotationTotalResource), "the root of a separate tree has no other total to distribute")
	default:
		spec.parentName = ""
		for _, total := range totals {
			total.separateTreeTotal = total.value
		}
	}
	return err
}

// An annotatedResourceAmount is an annotation's value for one resource.
type annotatedResourceAmount struct {
	*resourceSettings
	value int64
}

// parseAnnotatedAmounts decodes the resource list in the annotation key, and drops the
// resources that are not in spec.settingsByResource.
func (spec *quotaSpec) parseAnnotatedAmounts(quota *ElasticQuota, key string) (annotatedAmounts []annotatedResourceAmount, err *field.Error) {
	list, err := decodeResourceListAnnotation(quota, key)
	if len(list) == 0 {
		return nil, err
	}
	values, err := parseLimits(list, apis.NewAnnotationPath(key))
	for i := range spec.settingsByResource {
		if b := &spec.settingsByResource[i]; err == nil && values.has(b.name) {
			annotatedAmounts = append(annotatedAmounts, annotatedResourceAmount{b, values.get(b.name)})
		}
	}
	return annotatedAmounts, err
}

// decodeResourceListAnnotation does not let Quantity decode itself, since that would spend
// minutes on an exponent such as that of 1e-999999999.
func decodeResourceListAnnotation(quota *ElasticQuota, key string) (corev1.ResourceList, *field.Error) {
	if quota.Annotations[key] == "" {
		return nil, nil
	}
	var rawQuantities map[corev1.ResourceName]json.RawMessage
	if err := decodeAnnotation(quota, key, &rawQuantities); err != nil || len(rawQuantities) == 0 {
		return nil, err
	}
	list := make(corev1.ResourceList, len(rawQuantities))
	for _, name := range slices.Sorted(maps.Keys(rawQuantities)) {
		quantity, err := resources.ParseLengthLimitedQuantity(strings.Trim(string(rawQuantities[name]), `"`))
		if err != nil {
			return nil, apis.NewMalformedError(apis.NewAnnotationPath(key).Key(string(name)), err)
		}
		list[name] = quantity
	}
	return list, nil
}

func decodeAnnotation[T any](quota *ElasticQuota, key string, destination *T) *field.Error {
	if text := quota.Annotations[key]; text != "" {
		if err := json.Unmarshal([]byte(text), destination); err != nil {
			return field.Invalid(apis.NewAnnotationPath(key), text, err.Error())
		}
	}
	return nil
}
