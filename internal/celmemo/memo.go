// Package celmemo caches the results of CEL expressions on devices.
//
// No two real devices have equal attributes, but few differ in the two or three
// that an expression names. So a result is stored under the values that the
// expression reads, and serves every device that shares them. Misses are
// evaluated by Kubernetes' own CEL package, so every result is upstream's.
package celmemo

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/lru"

	"github.com/kallot/kallot/internal/dracompat"
)

const (
	maxCachedPrograms = 512
	// The result cache is set-associative: a full bucket evicts one entry.
	resultBucketCount      = 2048
	entriesPerResultBucket = 4
	// maxResultKeyBytes bounds the memory of the results at 16 MiB.
	maxResultKeyBytes = 2048
	// Finding what an expression reads means parsing it again, which costs
	// about as much as this many evaluations. A selector that is used once avoids it.
	evaluationsBeforeReadSetAnalysis = 32
)

// Memo contains the programs and results for one *cel.Cache. It is bounded and
// safe for concurrent use. It does not refer to the cache, so that it can be
// dropped when the cache is collected.
type Memo struct {
	programs         *lru.Cache
	programIDCounter atomic.Uint64
	seed             maphash.Seed
	results          [resultBucketCount][entriesPerResultBucket]atomic.Pointer[resultEntry]
}

type resultEntry struct {
	key    string
	result Result
}

// SourceKind is the type of a Program's source.
type SourceKind uint8

// The kinds of source.
const (
	// SelectorSource is an expression that gives a bool.
	SelectorSource SourceKind = iota
	// DerivedAttributeSource is an expression that gives an attribute.
	DerivedAttributeSource
	// InternedTextSource is any other text that needs an ID. It is never evaluated.
	InternedTextSource
)

// Program is an expression, compiled when it is first evaluated.
type Program struct {
	// ID is positive, and no other program of the Memo ever has it.
	ID     uint64
	Source string

	kind            SourceKind
	compileOnce     sync.Once
	compiled        cel.CompilationResult
	evaluationCount atomic.Int32
	readSet         atomic.Pointer[readSet]
}

// Result is the value of a program for one device.
type Result struct {
	Matches   bool                      // of a SelectorSource
	Attribute *dracompat.AttributeValue // of a DerivedAttributeSource; shared, so read only
	Err       error
}

// New returns an empty Memo.
func New() *Memo {
	return &Memo{programs: lru.New(maxCachedPrograms), seed: maphash.MakeSeed()}
}

// GetOrCreateProgram returns the program for source.
func (m *Memo) GetOrCreateProgram(kind SourceKind, source string) *Program {
	key := struct {
		kind   SourceKind
		source string
	}{kind, source}
	if cached, ok := m.programs.Get(key); ok {
		if p, ok := cached.(*Program); ok {
			return p
		}
	}
	p := &Program{ID: m.programIDCounter.Add(1), Source: source, kind: kind}
	m.programs.Add(key, p)
	return p
}

// EvaluateByDriverOnly returns the result of selector p for every device of driver, if
// the driver alone is known to determine it.
func (p *Program) EvaluateByDriverOnly(driver string) (matches, decided bool) {
	reads := p.readSet.Load()
	if !dracompat.UnsupportedAttributeFailsSelectorOnlyWhenRead || reads == nil {
		return false, false
	}
	return reads.evaluateByDriverOnly(driver)
}

// evaluateByDriverOnly is [Program.EvaluateByDriverOnly] for well-formed devices.
func (r *readSet) evaluateByDriverOnly(driver string) (matches, decided bool) {
	if r.requiredDriver == nil {
		return false, false
	}
	matches = *r.requiredDriver == driver
	return matches, !matches || r.testsOnlyDriver
}

// Evaluator is one goroutine's access to a Memo.
type Evaluator struct {
	Memo             *Memo
	CompilationCache *cel.Cache
	keyBuffer        []byte
}

// Evaluate returns the result of p for a device. hasWellFormedAttributes is the result of
// [HasWellFormedAttributes]: Kubernetes 1.37 converts every attribute before it evaluates,
// so a malformed one is an error even for an expression that does not read it.
func (e *Evaluator) Evaluate(ctx context.Context, p *Program, driver string, device *dracompat.Device, hasWellFormedAttributes bool) Result {
	reads := p.readSet.Load()
	if reads == nil || !hasWellFormedAttributes {
		return p.evaluateUncached(ctx, e.CompilationCache, driver, device)
	}
	if !dracompat.UnsupportedAttributeFailsSelectorOnlyWhenRead && p.kind == SelectorSource { // Otherwise callers use EvaluateByDriverOnly.
		if matches, decided := reads.evaluateByDriverOnly(driver); decided {
			return Result{Matches: matches}
		}
	}
	e.keyBuffer = reads.appendResultCacheKey(e.keyBuffer[:0], p.ID, driver, device)
	if len(e.keyBuffer) > maxResultKeyBytes {
		return p.evaluateUncached(ctx, e.CompilationCache, driver, device)
	}
	hash := maphash.Bytes(e.Memo.seed, e.keyBuffer)
	bucket := &e.Memo.results[hash%resultBucketCount]
	slot := -1
	for i := range bucket {
		entry := bucket[i].Load()
		if entry == nil {
			slot = i
			break
		}
		if entry.key == string(e.keyBuffer) {
			return entry.result
		}
	}
	if slot < 0 {
		slot = int(e.Memo.programIDCounter.Add(1) % entriesPerResultBucket) // a pseudo-random entry
	}
	result := p.evaluateUncached(ctx, e.CompilationCache, driver, device)
	if ctx.Err() == nil {
		bucket[slot].Store(&resultEntry{string(e.keyBuffer), result})
	}
	return result
}

func (p *Program) evaluateUncached(ctx context.Context, cache *cel.Cache, driver string, device *dracompat.Device) (result Result) {
	p.compileOnce.Do(func() {
		if p.kind == DerivedAttributeSource {
			p.compiled = cache.GetOrCompileDerivedAttribute(p.Source)
		} else {
			p.compiled = cache.GetOrCompile(p.Source)
		}
	})
	if p.compiled.Error != nil {
		return Result{Err: p.compiled.Error}
	}
	if p.readSet.Load() == nil && p.evaluationCount.Add(1) == evaluationsBeforeReadSetAnalysis {
		p.readSet.Store(analyzeReads(p.compiled.Environment, p.Source))
	}
	input := makeCELDevice(driver, device)
	if p.kind == DerivedAttributeSource {
		result.Attribute, result.Err = evaluateDerivedAttribute(ctx, &p.compiled, input)
	} else {
		result.Matches, _, result.Err = p.compiled.DeviceMatches(ctx, input)
	}
	result.Err = cel.EnhanceRuntimeError(result.Err)
	return result
}
