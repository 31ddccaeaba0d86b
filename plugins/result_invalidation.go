package plugins

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/overcommit/agent"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// By the contract of placement.Steps.Key, the clock and every custom object invalidate all
// results. In a large cluster that happens more often than the scheduler visits each node,
// so the functions in this file narrow it for the built-in rules.

// maxCachedResultAge is how long a cached result ignores the clock. Reserve does not use the
// cache, so no pod is bound on an expired result.
const maxCachedResultAge = time.Second

func (s *Set) hasCustomRules() bool {
	return slices.ContainsFunc(s.rules, func(r *enabledRule) bool { return !isBuiltInRule(r.name) })
}

// advanceClusterTime sets the time of c, which the caller must have locked.
func (s *Set) advanceClusterTime(c *placement.Cluster, now time.Time) {
	if s.hasCustomRules() {
		c.Advance(now)
		return
	}
	if !now.Truncate(maxCachedResultAge).Equal(c.Now().Truncate(maxCachedResultAge)) {
		s.resultCache.shouldInvalidateAllResults = true
	}
	s.resultCache.changeTracker.IgnoreGlobalInvalidation(c, func() { c.Advance(now) })
}

// setNonPodInCluster sets obj, which is not a pod, in c. The caller must have locked c.
func (s *Set) setNonPodInCluster(c *placement.Cluster, obj apiObject) (err error) {
	s.applyChangeAndInvalidateCache(c, obj, func() { err = c.Set(obj) })
	return err
}

// applyChangeAndInvalidateCache calls change, which sets or removes obj in c, and invalidates what may depend
// on obj. The caller must have locked c.
func (s *Set) applyChangeAndInvalidateCache(c *placement.Cluster, obj apiObject, change func()) {
	if s.hasCustomRules() {
		change()
		return
	}
	switch obj.(type) {
	case *loadaware.NodeMetric, *numa.NodeResourceTopology, *agent.CustomNodeResource:
		s.resultCache.markNodeStale(obj.GetName())
		s.resultCache.changeTracker.IgnoreGlobalInvalidation(c, change)
	case *quota.ElasticQuota, *gang.PodGroup, *policyv1.PodDisruptionBudget: // No Filter or Score reads them.
		s.resultCache.changeTracker.IgnoreGlobalInvalidation(c, change)
	case *corev1.Pod, *resourceapi.ResourceClaim, *resourceapi.ResourceSlice: // They change no other node's NodeEquivalenceKey.
		if s.resultCache.changeTracker.IgnoreGlobalInvalidation(c, change) {
			s.resultCache.shouldInvalidateAllResults = true
		}
	default:
		change()
	}
}
