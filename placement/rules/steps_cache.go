package rules

import (
	"context"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
)

// maxCachedSteps is the maximum number of entries in a stepsCache.
const maxCachedSteps = 256

// A stepsCache caches Steps that depend only on their key. Replicas of a workload have
// equal keys, and building the steps or parsing their selectors costs more than the
// rest of a hinted placement.
//
// Steps reference their rule and cluster, so a fork starts with an empty cache.
type stepsCache struct {
	keyBuffer  keys.Key
	stepsByKey map[string]*placement.Steps
}

// getOrBuild returns the steps for key, which must have been appended to m.keyBuffer[:0].
func (m *stepsCache) getOrBuild(key keys.Key, build func() (placement.Steps, error)) (placement.Steps, error) {
	m.keyBuffer = key
	if steps := m.stepsByKey[string(key)]; steps != nil {
		return *steps, nil
	}
	steps, err := build()
	if err != nil {
		return steps, err
	}
	if m.stepsByKey == nil || len(m.stepsByKey) == maxCachedSteps {
		m.stepsByKey = map[string]*placement.Steps{}
	}
	steps.Key = key.String()
	m.stepsByKey[string(key)] = new(steps)
	return steps, nil
}

// A cachedStepsRule is a stateless rule whose steps depend on some fields of the pod.
type cachedStepsRule struct {
	// appendKey appends every field of the pod that buildSteps reads.
	appendKey  func(keys.Key, *placement.Pod) keys.Key
	buildSteps func(*placement.Cluster, *placement.Pod) (placement.Steps, error)
	cache      stepsCache
}

func (r *cachedStepsRule) Fork() placement.Rule {
	return &cachedStepsRule{appendKey: r.appendKey, buildSteps: r.buildSteps}
}

func (r *cachedStepsRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	return r.cache.getOrBuild(r.appendKey(r.cache.keyBuffer[:0], a.Pod), func() (placement.Steps, error) { return r.buildSteps(a.Cluster, a.Pod) })
}
