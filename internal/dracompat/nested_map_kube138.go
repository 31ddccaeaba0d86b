//go:build !kube137

package dracompat

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	draapi "k8s.io/dynamic-resource-allocation/api"
)

// A nestedMapBuilder builds the maps by domain and identifier that a Device has, one after
// another. It interns their entries, and reuses each map whose entries it has seen together.
// Equal values of the type K must give equal values of the type V.
type nestedMapBuilder[K comparable, V any] struct {
	namesByDriver   map[Name]map[resourceapi.QualifiedName]*internedName[K, V]
	internedEntries map[nestedEntryKey[K, V]]*nestedEntry[V]
	// The keys of these maps are the sorted serial numbers of entries.
	nestedMapsByEntrySerials map[string]nestedMap[V]
	domainMapsByEntrySerials map[string]map[Name]V

	// The map that is being built. Its new entries have serial numbers from firstNewEntrySerial.
	currentDriver       Name
	currentDriverNames  map[resourceapi.QualifiedName]*internedName[K, V] // of currentDriver
	currentEntries      []*nestedEntry[V]
	firstNewEntrySerial int

	domainEntryBuffer []*nestedEntry[V]
	keyBuffer         []byte
}

// A parsedQualifiedName is a key of a device's attributes or capacities.
type parsedQualifiedName struct {
	draapi.FullyQualifiedName
	// hasExplicitDriverDomain is set if the slice spells out a domain that is the driver's name.
	hasExplicitDriverDomain bool
}

// An internedName has the last entry with its name, which the next device mostly repeats.
type internedName[K comparable, V any] struct {
	parsed          parsedQualifiedName
	lastSourceValue K
	lastEntry       *nestedEntry[V]
}

type nestedEntryKey[K comparable, V any] struct {
	name        *internedName[K, V]
	sourceValue K
}

type nestedEntry[V any] struct {
	serial int
	name   *parsedQualifiedName
	value  V
}

type nestedMap[V any] struct {
	byDomain                            map[Name]map[Name]V
	identifiersWithExplicitDriverDomain sets.Set[Name]
}

// maxCachedEntriesAndMaps bounds the entries and maps that a nestedMapBuilder keeps, since unique
// values such as UUIDs would accumulate. It exceeds the distinct values of a node's devices.
const maxCachedEntriesAndMaps = 1024

// startMap begins the map of a device of driver.
func (b *nestedMapBuilder[K, V]) startMap(driver Name) {
	if b.internedEntries == nil {
		b.namesByDriver = map[Name]map[resourceapi.QualifiedName]*internedName[K, V]{}
		b.internedEntries = map[nestedEntryKey[K, V]]*nestedEntry[V]{}
		b.nestedMapsByEntrySerials = map[string]nestedMap[V]{}
		b.domainMapsByEntrySerials = map[string]map[Name]V{}
	}
	if len(b.namesByDriver)+len(b.internedEntries)+len(b.nestedMapsByEntrySerials)+len(b.domainMapsByEntrySerials) > maxCachedEntriesAndMaps {
		clear(b.namesByDriver)
		clear(b.internedEntries)
		clear(b.nestedMapsByEntrySerials)
		clear(b.domainMapsByEntrySerials)
	}
	if b.namesByDriver[driver] == nil {
		b.namesByDriver[driver] = map[resourceapi.QualifiedName]*internedName[K, V]{}
	}
	b.currentDriver = driver
	b.currentDriverNames = b.namesByDriver[driver]
	b.currentEntries = b.currentEntries[:0]
	b.firstNewEntrySerial = len(b.internedEntries)
}

// tryAddEntry adds an entry to the current map. It returns false if makeValue does.
func (b *nestedMapBuilder[K, V]) tryAddEntry(name resourceapi.QualifiedName, sourceValue K, makeValue func(K) (V, bool)) bool {
	interned := b.currentDriverNames[name]
	if interned != nil && interned.lastSourceValue == sourceValue {
		b.currentEntries = append(b.currentEntries, interned.lastEntry)
		return true
	}
	isNewName := interned == nil
	if isNewName {
		interned = &internedName[K, V]{parsed: parseName(name, b.currentDriver)}
	}
	key := nestedEntryKey[K, V]{interned, sourceValue}
	entry := b.internedEntries[key]
	if entry == nil {
		value, isValid := makeValue(sourceValue)
		if !isValid {
			return false
		}
		entry = &nestedEntry[V]{serial: len(b.internedEntries), name: &interned.parsed, value: value}
		b.internedEntries[key] = entry
	}
	if isNewName {
		b.currentDriverNames[name] = interned
	}
	interned.lastSourceValue = sourceValue
	interned.lastEntry = entry
	b.currentEntries = append(b.currentEntries, entry)
	return true
}

func parseName(name resourceapi.QualifiedName, driver Name) parsedQualifiedName {
	qualified := draapi.MakeFullyQualifiedName(name, driver, draapi.MakeUniqueString)
	return parsedQualifiedName{qualified, qualified.Domain == driver && strings.Contains(string(name), "/")}
}

// buildMap returns the current map.
func (b *nestedMapBuilder[K, V]) buildMap() nestedMap[V] {
	slices.SortFunc(b.currentEntries, func(x, y *nestedEntry[V]) int { return cmp.Compare(x.serial, y.serial) })
	if cachedMap, ok := b.nestedMapsByEntrySerials[string(b.encodeEntrySerials(b.currentEntries))]; ok {
		return cachedMap
	}
	built := nestedMap[V]{byDomain: map[Name]map[Name]V{}}
	for i, entry := range b.currentEntries {
		if built.byDomain[entry.name.Domain] == nil {
			built.byDomain[entry.name.Domain] = b.buildDomainMap(entry.name.Domain, b.currentEntries[i:])
		}
		if entry.name.hasExplicitDriverDomain {
			if built.identifiersWithExplicitDriverDomain == nil {
				built.identifiersWithExplicitDriverDomain = sets.New[Name]()
			}
			built.identifiersWithExplicitDriverDomain.Insert(entry.name.Identifier)
		}
	}
	if b.areAllFromEarlierMaps(b.currentEntries) {
		b.nestedMapsByEntrySerials[string(b.encodeEntrySerials(b.currentEntries))] = built
	}
	return built
}

// buildDomainMap returns the map of those sortedEntries that are in domain.
func (b *nestedMapBuilder[K, V]) buildDomainMap(domain Name, sortedEntries []*nestedEntry[V]) map[Name]V {
	domainEntries := b.domainEntryBuffer[:0]
	for _, entry := range sortedEntries {
		if entry.name.Domain == domain {
			domainEntries = append(domainEntries, entry)
		}
	}
	b.domainEntryBuffer = domainEntries
	if cachedMap, ok := b.domainMapsByEntrySerials[string(b.encodeEntrySerials(domainEntries))]; ok {
		return cachedMap
	}
	built := make(map[Name]V, len(domainEntries))
	for _, entry := range domainEntries {
		// A qualified name takes precedence over the same name without a domain.
		if _, exists := built[entry.name.Identifier]; !exists || entry.name.hasExplicitDriverDomain {
			built[entry.name.Identifier] = entry.value
		}
	}
	if b.areAllFromEarlierMaps(domainEntries) {
		b.domainMapsByEntrySerials[string(b.encodeEntrySerials(domainEntries))] = built
	}
	return built
}

// areAllFromEarlierMaps reports whether an earlier map had each of sortedEntries.
func (b *nestedMapBuilder[K, V]) areAllFromEarlierMaps(sortedEntries []*nestedEntry[V]) bool {
	return len(sortedEntries) == 0 || sortedEntries[len(sortedEntries)-1].serial < b.firstNewEntrySerial
}

// encodeEntrySerials returns the key of sortedEntries, which is valid until the next call.
func (b *nestedMapBuilder[K, V]) encodeEntrySerials(sortedEntries []*nestedEntry[V]) []byte {
	b.keyBuffer = b.keyBuffer[:0]
	for _, entry := range sortedEntries {
		b.keyBuffer = binary.AppendUvarint(b.keyBuffer, uint64(entry.serial))
	}
	return b.keyBuffer
}
