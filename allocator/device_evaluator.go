package allocator

import (
	"errors"

	"github.com/kallot/kallot/internal/celmemo"
	"github.com/kallot/kallot/internal/dracompat"
)

// A deviceEvaluator evaluates CEL programs on the devices of a pool.
type deviceEvaluator struct {
	control *searchControl
	cel     celmemo.Evaluator
}

// errNondeterministicExpression is for an expression that depends on the order of a map.
var errNondeterministicExpression = errors.New("an expression fails on some evaluations only")

// evaluateProgram returns the result of program for device deviceIndex of pool.
func (e *deviceEvaluator) evaluateProgram(program *celmemo.Program, pool *compiledPool, deviceIndex int) celmemo.Result {
	device, knownWellFormedDevices := pool.devices[deviceIndex].api, &pool.flagMasksByWord[deviceIndex>>6].hasKnownWellFormedAttributes
	wellFormed := dracompat.UnsupportedAttributeFailsSelectorOnlyWhenRead || hasBit(knownWellFormedDevices.Load(), deviceIndex)
	if !wellFormed && celmemo.HasWellFormedAttributes(device) {
		wellFormed = true
		knownWellFormedDevices.Or(1 << (deviceIndex & 63))
	}
	return e.cel.Evaluate(e.control.ctx, program, dracompat.FormatName(pool.id.driver), device, wellFormed)
}

// uniformPoolSelectorCache has the results of selectors for pools whose devices all have the same
// values in what the selector reads.
type uniformPoolSelectorCache map[selectorInput]bool

type selectorInput struct {
	programID      uint64
	commonValuesID celmemo.ReadSetOrValuesID
}

// evaluateSelectorForPool returns the result of selector for all devices of pool, if control.selectorResultsAcrossNodes
// is set and one evaluation gives it. That needs no filterCache, and for a further pool with
// the same values, no device.
func (e *deviceEvaluator) evaluateSelectorForPool(selector *celmemo.Program, pool *compiledPool) (matches, isDecided bool) {
	if e.control.selectorResultsAcrossNodes == nil || !pool.isRetainedAcrossSearches {
		return false, false
	}
	input := selectorInput{selector.ID, e.getCommonValuesID(selector, pool)}
	if input.commonValuesID == (celmemo.ReadSetOrValuesID{}) {
		return false, false
	}
	if matches, ok := e.control.selectorResultsAcrossNodes[input]; ok {
		return matches, true
	}
	result := e.evaluateProgram(selector, pool, 0)
	if result.Err != nil || e.control.ctx.Err() != nil {
		return false, false
	}
	e.control.selectorResultsAcrossNodes[input] = result.Matches
	return result.Matches, true
}

func (e *deviceEvaluator) getCommonValuesID(selector *celmemo.Program, pool *compiledPool) celmemo.ReadSetOrValuesID {
	readSetID := selector.GetReadSetID()
	if readSetID == (celmemo.ReadSetOrValuesID{}) {
		return readSetID
	}
	if cachedID := pool.commonValuesIDByReadSet.get(readSetID); cachedID != nil {
		return *cachedID
	}
	return *pool.commonValuesIDByReadSet.put(readSetID, new(e.cel.FindCommonValuesID(selector, dracompat.FormatName(pool.id.driver), pool.iterateAccessibleDevices)))
}

// iterateAccessibleDevices yields the devices that the node can use.
func (p *compiledPool) iterateAccessibleDevices(yield func(*dracompat.Device) bool) {
	for i := range p.accessibleDeviceCount {
		if !yield(p.devices[i].api) {
			return
		}
	}
}
