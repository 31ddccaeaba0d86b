package celmemo

import (
	"iter"
	"unique"

	"github.com/kallot/kallot/internal/dracompat"
)

// A ReadSetOrValuesID identifies the attributes and capacities that an expression reads, or their
// values on a device. The zero value means unknown.
type ReadSetOrValuesID unique.Handle[string]

func (r *readSet) computeID() ReadSetOrValuesID {
	appendEntry := func(key []byte, entry readSetEntry) []byte {
		key = appendBool(appendString(appendString(key, entry.domain), entry.identifier), entry.comparedLiterals != nil)
		return appendList(key, entry.comparedLiterals, appendString)
	}
	key := appendList(appendList(appendBool(nil, r.readsAllValues), r.attributes, appendEntry), r.capacities, appendEntry)
	return ReadSetOrValuesID(unique.Make(string(key)))
}

// GetReadSetID returns an ID that is equal for programs that read the same inputs. It is
// unknown until p has been evaluated evaluationsBeforeReadSetAnalysis times.
func (p *Program) GetReadSetID() ReadSetOrValuesID {
	if reads := p.readSet.Load(); reads != nil {
		return reads.id
	}
	return ReadSetOrValuesID{}
}

// FindCommonValuesID returns the ID of the values that p reads, if they are the same on all
// devices. Every program with the read set of p, which must be known, has the same result on
// all devices with that ID.
func (e *Evaluator) FindCommonValuesID(p *Program, driver string, devices iter.Seq[*dracompat.Device]) (id ReadSetOrValuesID) {
	for device := range devices {
		e.keyBuffer = p.readSet.Load().appendResultCacheKey(e.keyBuffer[:0], 0, driver, device)
		if id == (ReadSetOrValuesID{}) {
			id = ReadSetOrValuesID(unique.Make(string(e.keyBuffer)))
		}
		if !HasWellFormedAttributes(device) || string(e.keyBuffer) != unique.Handle[string](id).Value() {
			return ReadSetOrValuesID{}
		}
	}
	return id
}
