package placement

import "github.com/kallot/kallot/internal/keys"

// An evaluationPlan classifies an attempt's steps by whether their results can be
// cached.
type evaluationPlan struct {
	// stepResultsKey identifies the results of cachedScores and of the filters that have a Key.
	// podEquivalenceClassKey identifies those of cachedFilters and cachedScores on the nodes that are not in podSpecificNodeIndexes.
	stepResultsKey, podEquivalenceClassKey keys.Key
	// uncachedFiltersRejectionKey joins the Pruning.RejectionCacheKey of uncachedFilters.
	uncachedFiltersRejectionKey     keys.Key
	cachedFilters, cachedScores     []*ruleSteps
	uncachedFilters, uncachedScores []*ruleSteps
	// filtersWithoutKey has the filters of both kinds whose Key is empty.
	filtersWithoutKey []*ruleSteps
	// sparseScoreSteps are 0 on the nodes that are not in podSpecificNodeIndexes.
	sparseScoreSteps       []*ruleSteps
	podSpecificNodeIndexes []int
	// The conditions of uncachedFilters, by whether they have a CacheKey or EquivalenceClasses.
	cachedConditions, conditionsWithEquivalenceClasses []FilterCondition
}

func (p *evaluationPlan) classifySteps(a *Attempt) {
	*p = evaluationPlan{
		p.stepResultsKey[:0], p.podEquivalenceClassKey[:0], p.uncachedFiltersRejectionKey[:0], p.cachedFilters[:0], p.cachedScores[:0], p.uncachedFilters[:0], p.uncachedScores[:0],
		p.filtersWithoutKey[:0], p.sparseScoreSteps[:0], p.podSpecificNodeIndexes[:0], p.cachedConditions[:0], p.conditionsWithEquivalenceClasses[:0],
	}
	for i := range a.steps {
		s := &a.steps[i]
		defaultKey, exceptionNodeIndexes := s.getDefaultKeyAndExceptions()
		p.podSpecificNodeIndexes = append(p.podSpecificNodeIndexes, exceptionNodeIndexes...)
		if s.Filter != nil && s.Key == "" {
			p.filtersWithoutKey = append(p.filtersWithoutKey, s)
		} else if s.Filter != nil {
			p.stepResultsKey = s.appendKey(p.stepResultsKey, a, s.Key).AppendInts(filterKeyTag)
		}
		switch {
		case s.Filter == nil:
		case defaultKey != "" && (s.Pruning == nil || len(s.Pruning.Conditions) == 0):
			p.cachedFilters = append(p.cachedFilters, s)
			p.podEquivalenceClassKey = s.appendKey(p.podEquivalenceClassKey, a, defaultKey).AppendInts(filterKeyTag)
		default:
			p.uncachedFilters = append(p.uncachedFilters, s)
			p.addConditions(a, s)
			if s.hasRejectionKey() {
				p.uncachedFiltersRejectionKey = s.appendKey(p.uncachedFiltersRejectionKey, a, s.Pruning.RejectionCacheKey)
				p.podEquivalenceClassKey = s.appendKey(p.podEquivalenceClassKey, a, "").AppendInts(rejectionKeyTag)
			}
		}
		switch {
		case s.Score == nil:
		case s.Pruning != nil && s.Pruning.DefaultCacheKey != "" && s.Pruning.ScoresOnlyExceptions:
			p.sparseScoreSteps = append(p.sparseScoreSteps, s)
		case defaultKey != "" && s.Normalize == nil:
			p.cachedScores = append(p.cachedScores, s)
			p.stepResultsKey = s.appendKey(p.stepResultsKey, a, s.Key).AppendInts(scoreKeyTag)
			p.podEquivalenceClassKey = s.appendKey(p.podEquivalenceClassKey, a, defaultKey).AppendInts(scoreKeyTag, int64(s.Scale))
		default:
			p.uncachedScores = append(p.uncachedScores, s)
		}
	}
	p.podSpecificNodeIndexes = a.Cluster.compactAndSortNodeIndexes(p.podSpecificNodeIndexes)
	sortByDomainCount(p.conditionsWithEquivalenceClasses)
}

// removeCachedScores makes p the plan of an equivalence class that only filters.
func (p *evaluationPlan) removeCachedScores() {
	p.cachedScores = p.cachedScores[:0]
	p.podEquivalenceClassKey = p.podEquivalenceClassKey.AppendInts(withoutScoresKeyTag)
}

// getDefaultKeyAndExceptions returns the key of s on all nodes except exceptionNodeIndexes, or "".
func (s *ruleSteps) getDefaultKeyAndExceptions() (key string, exceptionNodeIndexes []int) {
	if s.Pruning != nil && s.Pruning.DefaultCacheKey != "" {
		return s.Pruning.DefaultCacheKey, s.Pruning.ExceptionNodeIndexes
	}
	return s.Key, nil
}

// These distinguish the parts of an evaluationPlan's keys.
const (
	filterKeyTag = iota
	scoreKeyTag
	conditionKeyTag
	rejectionKeyTag
	withoutScoresKeyTag
)

func (s *ruleSteps) hasRejectionKey() bool {
	return s.Pruning != nil && s.Pruning.RejectionCacheKey != ""
}

func (p *evaluationPlan) addConditions(a *Attempt, s *ruleSteps) {
	if s.Pruning == nil {
		return
	}
	for _, condition := range s.Pruning.Conditions {
		if condition.EquivalenceClasses != nil {
			p.conditionsWithEquivalenceClasses = append(p.conditionsWithEquivalenceClasses, condition)
		} else if condition.CacheKey != "" {
			p.cachedConditions = append(p.cachedConditions, condition)
			p.podEquivalenceClassKey = s.appendKey(p.podEquivalenceClassKey, a, condition.CacheKey).AppendInts(conditionKeyTag)
		}
	}
}

// appendKey appends all of stepKey instead of a hash, so keys cannot collide. It includes
// the scheduler profile, because rules can read each other's state.
func (s *ruleSteps) appendKey(key keys.Key, a *Attempt, stepKey string) keys.Key {
	return key.AppendInts(int64(a.schedulerProfile.index), int64(s.ruleIndex)).AppendStrings(stepKey)
}
