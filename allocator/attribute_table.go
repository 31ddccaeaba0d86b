package allocator

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unique"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/scratch"
)

// An attributeTable has the attributes of the node's devices for each accessor,
// loaded on demand. Equal values of one attribute have equal value IDs across pools.
type attributeTable struct {
	control   *searchControl
	devices   *nodeDevices
	evaluator *deviceEvaluator
	plan      *claimPlan

	dictionary                  valueDictionary
	valueMasksByAccessorAndWord []attributeValueMasks // for each accessor, for each device word
	// hasIncomparableValue is set once a loaded device has an incomparableCell or an emptyListCell. The
	// order of devices then matters to a constraint, which disables some pruning.
	hasIncomparableValue bool

	// Buffers.
	deviceValueIDBuffer    []int32
	columnDictionaryBuffer valueDictionary
	columnGroupBuffer      []valueDeviceMask
}

// An attributeValueMasks groups 64 devices by value, so that a constraint can test all of
// them at once.
type attributeValueMasks struct {
	loadedDevices, devicesWithValue, devicesWithIncomparableValue, devicesWithInvalidValue uint64
	valueGroups                                                                            []valueDeviceMask
}

// A valueDeviceMask is the devices of one word that have one value.
type valueDeviceMask struct {
	deviceMask uint64
	valueID    int32
}

// An attributeColumn is one attribute of every device of a pool retained across searches.
type attributeColumn struct {
	cells            []attributeCell
	valueMasksByWord []attributeValueMasks
	values           []attributeValue
	// internedStrings keeps the strings of values interned. Equal strings of different pools
	// then have one address, and comparing them reads no bytes.
	internedStrings []unique.Handle[string]
}

type attributeColumnKey struct {
	attribute        resourceapi.FullyQualifiedName
	derivedProgramID uint64
}

func (t *attributeTable) resetForPlan(plan *claimPlan) {
	t.plan = plan
	t.hasIncomparableValue = false
	if len(plan.accessors) == 0 {
		t.dictionary.values = t.dictionary.values[:0]
		return
	}
	t.dictionary.clearValues()
	t.valueMasksByAccessorAndWord = scratch.Resize(t.valueMasksByAccessorAndWord, len(plan.accessors)*len(t.devices.words))
	for i := range t.valueMasksByAccessorAndWord {
		word := &t.valueMasksByAccessorAndWord[i]
		word.copyDeviceMasks(&attributeValueMasks{})
		word.valueGroups = word.valueGroups[:0]
	}
}

func (w *attributeValueMasks) copyDeviceMasks(from *attributeValueMasks) {
	w.loadedDevices = from.loadedDevices
	w.devicesWithValue = from.devicesWithValue
	w.devicesWithIncomparableValue = from.devicesWithIncomparableValue
	w.devicesWithInvalidValue = from.devicesWithInvalidValue
}

func (w *attributeValueMasks) addCell(bit int, cell attributeCell, dictionary *valueDictionary) {
	w.loadedDevices |= 1 << bit
	switch {
	case cell >= 0:
		w.addValue(bit, cell)
	case cell <= listCellBase:
		for _, valueID := range dictionary.lists[listCellBase-cell] {
			w.addValue(bit, valueID)
		}
	case cell == emptyListCell:
		w.devicesWithValue |= 1 << bit
		w.devicesWithIncomparableValue |= 1 << bit
	case cell == incomparableCell:
		w.devicesWithIncomparableValue |= 1 << bit
	case cell == invalidCell:
		w.devicesWithInvalidValue |= 1 << bit
	}
}

func (w *attributeValueMasks) addValue(bit int, valueID int32) {
	i := slices.IndexFunc(w.valueGroups, func(group valueDeviceMask) bool { return group.valueID == valueID })
	if i < 0 {
		i = len(w.valueGroups)
		w.valueGroups = append(w.valueGroups, valueDeviceMask{valueID: valueID})
	}
	w.valueGroups[i].deviceMask |= 1 << bit
	w.devicesWithValue |= 1 << bit
}

// getOrLoadWord returns word wordIndex for the accessor at accessorIndex, with at least the devices
// of deviceMask loaded.
func (t *attributeTable) getOrLoadWord(accessorIndex, wordIndex int, deviceMask uint64) *attributeValueMasks {
	word := &t.valueMasksByAccessorAndWord[accessorIndex*len(t.devices.words)+wordIndex]
	if deviceMask&^word.loadedDevices != 0 {
		t.loadDevices(word, &t.plan.accessors[accessorIndex], &t.devices.words[wordIndex], deviceMask&^word.loadedDevices)
	}
	return word
}

// loadDevices copies a whole word from the column of a pool retained across searches. A scratch
// pool serves one search, so only the devices of deviceMask are loaded from it.
func (t *attributeTable) loadDevices(word *attributeValueMasks, accessor *attributeAccessor, deviceWord *poolDeviceWord, deviceMask uint64) {
	if pool := deviceWord.view.pool; pool.isRetainedAcrossSearches {
		column := t.getOrBuildColumn(accessor, pool)
		columnWord := &column.valueMasksByWord[deviceWord.wordIndexInPool]
		word.copyDeviceMasks(columnWord)
		word.loadedDevices = deviceWord.flagMasks.all
		for _, group := range columnWord.valueGroups {
			word.valueGroups = append(word.valueGroups, valueDeviceMask{group.deviceMask, t.dictionary.internValue(column.values[group.valueID], accessor.canonicalAccessorIndex)})
		}
	} else {
		for bit := range bitset.IterateBits(deviceMask) {
			word.addCell(bit, t.readAndInternCell(&t.dictionary, accessor, pool, deviceWord.wordIndexInPool<<6+bit), &t.dictionary)
		}
	}
	t.hasIncomparableValue = t.hasIncomparableValue || word.devicesWithIncomparableValue != 0
}

// getDeviceValueIDs returns the value IDs of device deviceNumber, which are valid until the next call.
func (t *attributeTable) getDeviceValueIDs(accessorIndex, deviceNumber int) []int32 {
	bit := uint64(1) << (deviceNumber & 63)
	valueIDs := t.deviceValueIDBuffer[:0]
	for _, group := range t.getOrLoadWord(accessorIndex, deviceNumber>>6, bit).valueGroups {
		if group.deviceMask&bit != 0 {
			valueIDs = append(valueIDs, group.valueID)
		}
	}
	t.deviceValueIDBuffer = valueIDs
	return valueIDs
}

// readAndInternCell reads device deviceIndex of pool through accessor, and adds its values to dictionary.
func (t *attributeTable) readAndInternCell(dictionary *valueDictionary, accessor *attributeAccessor, pool *compiledPool, deviceIndex int) attributeCell {
	allowsLists := t.control.config.features.ListTypeAttributes
	if accessor.derivedProgram != nil {
		result := t.evaluator.evaluateProgram(accessor.derivedProgram, pool, deviceIndex)
		if t.control.stopIfCancelled() || result.Err != nil {
			return invalidCell
		}
		return dictionary.internAttribute(result.Attribute, accessor.canonicalAccessorIndex, allowsLists)
	}
	attribute, ok := dracompat.LookupAttribute(pool.devices[deviceIndex].api, pool.id.driver, &accessor.parsedName)
	if !ok {
		return missingCell
	}
	return dictionary.internAttribute(&attribute, accessor.canonicalAccessorIndex, allowsLists)
}

// getOrBuildColumn returns the column of a pool retained across searches, and builds it on first use.
func (t *attributeTable) getOrBuildColumn(accessor *attributeAccessor, pool *compiledPool) *attributeColumn {
	key := attributeColumnKey{attribute: accessor.attribute}
	if accessor.derivedProgram != nil {
		key = attributeColumnKey{derivedProgramID: accessor.derivedProgram.ID}
	}
	if column := pool.attributeColumns.get(key); column != nil {
		return column
	}
	// The column is built in buffers and then copied, so that each part is allocated once.
	column := &attributeColumn{cells: slices.Repeat([]attributeCell{missingCell}, pool.accessibleDeviceCount), valueMasksByWord: make([]attributeValueMasks, len(pool.flagMasksByWord))}
	dictionary := &t.columnDictionaryBuffer
	dictionary.clearValues()
	for w := range column.valueMasksByWord {
		word := attributeValueMasks{valueGroups: t.columnGroupBuffer[:0]}
		for i := w << 6; i < min(w<<6+64, pool.accessibleDeviceCount) && t.control.stopError == nil; i++ {
			column.cells[i] = t.readAndInternCell(dictionary, accessor, pool, i)
			word.addCell(i&63, column.cells[i], dictionary)
		}
		t.columnGroupBuffer = word.valueGroups
		word.valueGroups = slices.Clone(word.valueGroups)
		column.valueMasksByWord[w] = word
	}
	column.values = slices.Clone(dictionary.values)
	for i := range column.values {
		if scalar := &column.values[i].scalar; scalar.Text != "" {
			column.internedStrings = append(slices.Grow(column.internedStrings, len(column.values)-i), unique.Make(scalar.Text))
			scalar.Text = column.internedStrings[len(column.internedStrings)-1].Value()
		}
	}
	if t.control.stopError != nil { // The column is incomplete, and the search is about to end.
		return column
	}
	return pool.attributeColumns.put(key, column)
}

// getAttributeError returns the error that gave device deviceNumber an invalidCell for spec.
func (t *attributeTable) getAttributeError(spec *requestOption, ref constraintRef, deviceNumber int) error {
	accessor := &t.plan.accessors[ref.accessorIndex]
	view, i := t.devices.locateDevice(deviceNumber)
	kind, err := "attribute", errUnsupportedValue
	if accessor.derivedProgram != nil {
		kind = "derived attribute"
		result := t.evaluator.evaluateProgram(accessor.derivedProgram, view.pool, i)
		if t.control.stopIfCancelled() { // The cancellation may have caused the error.
			return t.control.stopError
		}
		err = cmp.Or(result.Err, err)
	}
	return t.plan.wrapOptionError(spec, fmt.Errorf("%s %s on device %s: %w", kind, accessor.attribute, view.pool.formatDevice(i), err))
}

var errUnsupportedValue = errors.New("a constraint cannot compare the value: it is empty or malformed, or a list while DRAListTypeAttributes is off")
