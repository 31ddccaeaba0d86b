package rules

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/podclaims"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
)

// resourceQuotaRule enforces the device keys of native ResourceQuotas. The API server does
// that when a claim or pod is created, so it charges specs and not allocations: every claim
// that exists, the claims that are generated for placed pods, and those pods' requests.
type resourceQuotaRule struct {
	owner      *cow.Owner
	claimsRule placement.Dependency[*claimsRule]
	// quotasByNamespace has the quotas of each namespace, sorted by name. The slices are immutable.
	quotasByNamespace             cow.Map[string, []*corev1.ResourceQuota]
	extendedResourceRequestTotals cow.Map[namespacedResourceOrClass, int64] // of extended resources
}

var _ interface {
	placement.LazyRule
	placement.Tracker
} = (*resourceQuotaRule)(nil)

// A namespacedResourceOrClass is the name of a resource or of a DeviceClass, within a namespace.
type namespacedResourceOrClass struct{ namespace, name string }

// maxCountedDevicesPerRequest bounds what one request adds to a sum, which then cannot overflow.
const maxCountedDevicesPerRequest = 1 << 40

func newResourceQuotaRule(setup placement.Setup) (placement.Rule, error) {
	claims, err := placement.NewDependency[*claimsRule](setup, dynamicResourcesName)
	if err != nil {
		return nil, err
	}
	return &resourceQuotaRule{owner: cow.NewOwner(), claimsRule: claims}, requireNoArgs(setup)
}

func (r *resourceQuotaRule) Fork() placement.Rule {
	fork := *r
	r.owner = cow.NewOwner()
	fork.owner = cow.NewOwner()
	return &fork
}

func (r *resourceQuotaRule) IsActive() bool { return r.quotasByNamespace.Len() > 0 }

func (r *resourceQuotaRule) Set(c *placement.Cluster, obj runtime.Object) error {
	added, ok := obj.(*corev1.ResourceQuota)
	if !ok {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(added.Spec.Hard)) {
		if limit := added.Spec.Hard[key]; limit.Sign() < 0 {
			return fmt.Errorf("ResourceQuota %s/%s: spec.hard[%s]: %s is negative", added.Namespace, added.Name, key, &limit)
		}
	}
	r.Remove(c, added)
	quotas := r.quotasByNamespace.EditOrAdd(r.owner, added.Namespace)
	*quotas = slices.Concat(*quotas, []*corev1.ResourceQuota{added})
	slices.SortFunc(*quotas, func(a, b *corev1.ResourceQuota) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

func (r *resourceQuotaRule) Remove(_ *placement.Cluster, obj runtime.Object) {
	removed, ok := obj.(*corev1.ResourceQuota)
	if !ok {
		return
	}
	quotas := r.quotasByNamespace.EditOrAdd(r.owner, removed.Namespace)
	*quotas = slices.DeleteFunc(slices.Clone(*quotas), func(q *corev1.ResourceQuota) bool { return q.Name == removed.Name })
	if len(*quotas) == 0 {
		r.quotasByNamespace.Delete(r.owner, removed.Namespace)
	}
}

func (r *resourceQuotaRule) Added(pod *placement.Pod, _ *placement.Node) {
	r.updateExtendedResourceRequestTotals(pod, +1)
}

func (r *resourceQuotaRule) Removed(pod *placement.Pod, _ *placement.Node) {
	r.updateExtendedResourceRequestTotals(pod, -1)
}

func (r *resourceQuotaRule) updateExtendedResourceRequestTotals(pod *placement.Pod, sign int64) {
	for name, amount := range pod.Requests() {
		if isQualifiedResource(name) {
			cow.AddToCount(r.owner, &r.extendedResourceRequestTotals, namespacedResourceOrClass{pod.Object.Namespace, string(name)}, sign*min(amount, maxCountedDevicesPerRequest))
		}
	}
}

// requestedDeviceCounts has the number of devices that the specs of claims request of each class.
type requestedDeviceCounts struct {
	inAllClaims cow.Map[namespacedResourceOrClass, int64]
	// inExtendedResourceClaims has the part of inAllClaims that is in claims for extended resources.
	inExtendedResourceClaims cow.Map[namespacedResourceOrClass, int64]
	// inNotYetCreatedClaims has the part of inAllClaims that is in claims for which
	// isNotYetCreatedClaim is true, except those in inExtendedResourceClaims.
	inNotYetCreatedClaims cow.Map[namespacedResourceOrClass, int64]
}

// isNotYetCreatedClaim reports whether claim shows no sign of having been created in an API server,
// as one in a manifest that is still to be applied.
func isNotYetCreatedClaim(claim *resourceapi.ResourceClaim) bool {
	return claim.CreationTimestamp.IsZero() && claim.Status.Allocation == nil
}

// updateCountsForClaim adds claim if sign is +1, and subtracts it if sign is -1. As in the API server,
// allocationMode All counts as the most results of a claim, and firstAvailable counts its
// largest alternative in every class.
func (d *requestedDeviceCounts) updateCountsForClaim(owner *cow.Owner, claim *resourceapi.ResourceClaim, sign int64) {
	for i := range claim.Spec.Devices.Requests {
		maxCountByClass := map[string]int64{}
		for _, alternative := range listAlternatives(&claim.Spec.Devices.Requests[i]) {
			count := min(max(alternative.count, 1), maxCountedDevicesPerRequest)
			if alternative.mode == resourceapi.DeviceAllocationModeAll {
				count = resourceapi.AllocationResultsMaxSize
			}
			maxCountByClass[alternative.className] = max(maxCountByClass[alternative.className], count)
		}
		for class, count := range maxCountByClass {
			cow.AddToCount(owner, &d.inAllClaims, namespacedResourceOrClass{claim.Namespace, class}, sign*count)
			if isExtendedResourceClaim(claim) {
				cow.AddToCount(owner, &d.inExtendedResourceClaims, namespacedResourceOrClass{claim.Namespace, class}, sign*count)
			} else if isNotYetCreatedClaim(claim) {
				cow.AddToCount(owner, &d.inNotYetCreatedClaims, namespacedResourceOrClass{claim.Namespace, class}, sign*count)
			}
		}
	}
}

// resourceQuotaUsage is what some claims and pods of one namespace are charged.
type resourceQuotaUsage struct {
	namespace                     string
	claimsRule                    *claimsRule // resolves classes
	deviceCounts                  requestedDeviceCounts
	extendedResourceRequestTotals cow.Map[namespacedResourceOrClass, int64]
	// omitsNotYetCreatedClaims excludes deviceCounts.inNotYetCreatedClaims.
	omitsNotYetCreatedClaims bool
}

// getDeviceUsage returns the usage in key, or false if key counts no devices.
func (u *resourceQuotaUsage) getDeviceUsage(key corev1.ResourceName) (int64, bool) {
	getCount := func(counts *cow.Map[namespacedResourceOrClass, int64], name string) int64 {
		count, _ := counts.Get(namespacedResourceOrClass{u.namespace, name})
		return count
	}
	countDevices := func(class string) int64 {
		if u.omitsNotYetCreatedClaims {
			return getCount(&u.deviceCounts.inAllClaims, class) - getCount(&u.deviceCounts.inNotYetCreatedClaims, class)
		}
		return getCount(&u.deviceCounts.inAllClaims, class)
	}
	if class, ok := strings.CutSuffix(string(key), corev1.ResourceClaimsPerClass); ok {
		return countDevices(class), true
	}
	name, ok := strings.CutPrefix(string(key), corev1.DefaultResourceRequestsPrefix)
	if !ok || !isQualifiedResource(corev1.ResourceName(name)) {
		return 0, false
	}
	if class, ok := strings.CutPrefix(name, resourceapi.ResourceDeviceClassPrefix); ok {
		return countDevices(class), true
	}
	usage := getCount(&u.extendedResourceRequestTotals, name)
	if class := u.claimsRule.findClassForResource(corev1.ResourceName(name)); class != nil {
		// The pods' requests under the class's two names replace their claims.
		usage += getCount(&u.extendedResourceRequestTotals, resourceapi.ResourceDeviceClassPrefix+class.Name) +
			countDevices(class.Name) - getCount(&u.deviceCounts.inExtendedResourceClaims, class.Name)
	}
	return usage, true
}

func (r *resourceQuotaRule) Prepare(_ context.Context, a *placement.Attempt) (steps placement.Steps, err error) {
	pod := a.Pod.Object
	quotas, _ := r.quotasByNamespace.Get(pod.Namespace)
	if len(quotas) == 0 || a.Pod.StandIn() {
		return steps, nil
	}
	claims, ok := r.claimsRule.Get(a.Cluster)
	if !ok {
		claims = new(claimsRule)
	}
	used := resourceQuotaUsage{namespace: pod.Namespace, claimsRule: claims, deviceCounts: claims.requestedDeviceCounts, extendedResourceRequestTotals: r.extendedResourceRequestTotals}
	flagUncheckedQuotas(a, quotas, &used)

	podOnlyRule := resourceQuotaRule{owner: cow.NewOwner()}
	podOnlyRule.updateExtendedResourceRequestTotals(a.Pod, +1)
	requested := resourceQuotaUsage{namespace: pod.Namespace, claimsRule: claims, extendedResourceRequestTotals: podOnlyRule.extendedResourceRequestTotals}
	records, _, _ := claims.resolvePodClaims(pod) // The claims rule reports the rejection or error.
	for _, record := range records {
		if isNotYetCreatedClaim(record.ResourceClaim) {
			requested.deviceCounts.updateCountsForClaim(podOnlyRule.owner, record.ResourceClaim, +1)
			// Claims of manifests are admitted in the order of their pods, and before generated ones.
			used.omitsNotYetCreatedClaims = used.omitsNotYetCreatedClaims || !record.isCreationAssumed
		}
	}
	steps.Refusal = findExceededQuota(quotas, &used, &requested)

	// Whether a pod gets a claim for its extended resources depends on the node.
	extendedResourceRequests := claims.listExtendedResourceRequests(pod, a.Pod.Requests())
	if len(extendedResourceRequests) == 0 || len(extendedResourceRequests) > maxExtendedResourceRequests {
		return steps, nil
	}
	rejections := make([]placement.Reason, 1<<len(extendedResourceRequests))
	for mask := range rejections {
		withClaim := requested
		withClaim.deviceCounts.updateCountsForClaim(cow.NewOwner(), generateExtendedResourceClaim(pod, extendedResourceRequests, podclaims.RequestMask(mask)).ResourceClaim, +1)
		rejections[mask] = findExceededQuota(quotas, &used, &withClaim)
	}
	if slices.ContainsFunc(rejections, placement.Reason.Refused) {
		steps.Filter = func(node *placement.Node) placement.Reason {
			return rejections[getDRABackedRequestMask(extendedResourceRequests, node)]
		}
	}
	return steps, nil
}

func hasScopes(quota *corev1.ResourceQuota) bool {
	return len(quota.Spec.Scopes) > 0 || quota.Spec.ScopeSelector != nil && len(quota.Spec.ScopeSelector.MatchExpressions) > 0
}

// flagUncheckedQuotas flags the quotas with scopes or with a key that counts no devices.
func flagUncheckedQuotas(a *placement.Attempt, quotas []*corev1.ResourceQuota, used *resourceQuotaUsage) {
	for _, quota := range quotas {
		var unchecked []string
		for key := range quota.Spec.Hard {
			if _, isDeviceKey := used.getDeviceUsage(key); !isDeviceKey || hasScopes(quota) {
				unchecked = append(unchecked, string(key))
			}
		}
		if len(unchecked) > 0 {
			slices.Sort(unchecked)
			a.Flag(fmt.Sprintf("ResourceQuota %s: %s", quota.Name, strings.Join(unchecked, " ")))
		}
	}
}

func findExceededQuota(quotas []*corev1.ResourceQuota, used, requested *resourceQuotaUsage) placement.Reason {
	for _, quota := range quotas {
		if hasScopes(quota) {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
			usage, _ := used.getDeviceUsage(key)
			request, _ := requested.getDeviceUsage(key)
			if limit := resources.ToSaturatedAmount(key, quota.Spec.Hard[key]); request > 0 && usage+request > limit {
				return newUnresolvableRejection(CodeResourceQuota, placement.Text(
					fmt.Sprintf("ResourceQuota %q would be exceeded: %s used %d + requested %d > hard %d", quota.Name, key, usage, request, limit)))
			}
		}
	}
	return placement.Reason{}
}
