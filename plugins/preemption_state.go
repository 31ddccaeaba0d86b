package plugins

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// After a failed eviction, its node is excluded from the preemptor's search for
// initialEvictionBackoff, which doubles with each failure up to maxEvictionBackoff.
const (
	initialEvictionBackoff      = time.Second
	maxEvictionBackoffDoublings = 6
	maxEvictionBackoff          = initialEvictionBackoff << maxEvictionBackoffDoublings
)

// A preemptionFailureHistory records the failed preemptions of one pod across its scheduling cycles.
type preemptionFailureHistory struct {
	mu           sync.Mutex
	failureCount int
	lastError    error
	exclusions   []nodeExclusion
}

// A nodeExclusion excludes nodes from the search for victims until retryTime. The members of
// a gang share nodeNames.
type nodeExclusion struct {
	nodeNames sets.Set[string]
	retryTime time.Time
}

// getOrCreatePreemptionFailureHistory returns the failure history of pod, which lasts until pod is
// bound or deleted.
func (u *unschedulablePods) getOrCreatePreemptionFailureHistory(pod *corev1.Pod) *preemptionFailureHistory {
	u.mu.Lock()
	defer u.mu.Unlock()
	entry := u.lastCycleOutcomeByPod[pod.UID]
	if entry == nil {
		entry = u.resetEntryLocked(pod, nil)
	}
	entry.mu.Lock()
	defer entry.mu.Unlock()
	if entry.preemptionFailures == nil {
		entry.preemptionFailures = new(preemptionFailureHistory)
	}
	return entry.preemptionFailures
}

func (p *preemptionFailureHistory) recordFailure(nodeNames sets.Set[string], minBackoff time.Duration, err error) (backoff time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	backoff = max(minBackoff, initialEvictionBackoff<<min(p.failureCount, maxEvictionBackoffDoublings))
	p.exclusions = append(p.exclusions, nodeExclusion{nodeNames, time.Now().Add(backoff)})
	p.failureCount++
	p.lastError = err
	return backoff
}

// listNodesInBackoff returns a new set, and the last error if the set is not empty.
func (p *preemptionFailureHistory) listNodesInBackoff(now time.Time) (nodeNames sets.Set[string], lastError error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.exclusions = slices.DeleteFunc(p.exclusions, func(e nodeExclusion) bool { return !now.Before(e.retryTime) })
	nodeNames = sets.New[string]()
	for _, exclusion := range p.exclusions {
		nodeNames, lastError = nodeNames.Union(exclusion.nodeNames), p.lastError
	}
	return nodeNames, lastError
}
