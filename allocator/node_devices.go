package allocator

import (
	"slices"

	"github.com/kallot/kallot/internal/scratch"
)

// nodeDevices numbers the devices of a node's pools in the order in which they are
// tried. Each pool starts a new 64-bit word, so its bitsets are used without
// shifting. It does not change during a search.
type nodeDevices struct {
	poolViews       []nodePoolView
	words           []poolDeviceWord
	counterSetCount int
}

// A nodePoolView is one of the node's pools.
type nodePoolView struct {
	pool        *compiledPool
	usage       *poolUsage
	taintRules  []*taintRule // that may apply to its devices
	isMultiNode bool         // some slice of the pool names no node

	index                 int // in nodeDevices.poolViews
	firstDeviceNumber     int // node-wide number of its first device
	firstCounterSetNumber int // node-wide number of its first counter set
}

// A poolDeviceWord is 64 device numbers.
type poolDeviceWord struct {
	flagMasks       *deviceFlagMasks
	usage           *deviceUsageMasks
	view            *nodePoolView
	wordIndexInPool int // among the words of the pool
}

// addPool appends a view of usage.pool, which is valid until the next call.
func (n *nodeDevices) addPool(usage *poolUsage) *nodePoolView {
	view := scratch.AppendReusedElement(&n.poolViews)
	view.pool = usage.pool
	view.usage = usage
	view.taintRules = nil
	view.isMultiNode = false
	return view
}

func (n *nodeDevices) sortPoolsAndNumberDevices() {
	for i := 0; i < len(n.poolViews) && len(n.poolViews) > 1; i++ {
		// Node-local pools are gathered in the order of their IDs.
		if view := &n.poolViews[i]; view.pool.hasBindingConditions || view.isMultiNode {
			slices.SortFunc(n.poolViews, comparePoolViewsBySearchOrder)
			break
		}
	}
	n.words = n.words[:0]
	n.counterSetCount = 0
	for i := range n.poolViews {
		view := &n.poolViews[i]
		view.index = i
		view.firstDeviceNumber = 64 * len(n.words)
		view.firstCounterSetNumber = n.counterSetCount
		n.counterSetCount += len(view.pool.counters.sets)
		for w := range view.pool.flagMasksByWord {
			n.words = append(n.words, poolDeviceWord{&view.pool.flagMasksByWord[w], &view.usage.words[w], view, w})
		}
	}
}

func comparePoolViewsBySearchOrder(a, b nodePoolView) int {
	switch {
	case a.pool.hasBindingConditions == b.pool.hasBindingConditions:
		return comparePoolIDs(a.pool.id, b.pool.id)
	case a.pool.hasBindingConditions:
		return 1
	}
	return -1
}

// locateDevice returns the pool of device deviceNumber, and the device's index in that pool.
func (n *nodeDevices) locateDevice(deviceNumber int) (*nodePoolView, int) {
	view := n.words[deviceNumber>>6].view
	return view, deviceNumber - view.firstDeviceNumber
}

// findPoolView returns nil if the node does not have the pool.
func (n *nodeDevices) findPoolView(id poolID) *nodePoolView {
	for i := range n.poolViews {
		if n.poolViews[i].pool.id == id {
			return &n.poolViews[i]
		}
	}
	return nil
}

func (n *nodeDevices) getDevice(deviceNumber int) *poolDevice {
	view, i := n.locateDevice(deviceNumber)
	return &view.pool.devices[i]
}

func (n *nodeDevices) formatDevice(deviceNumber int) string {
	view, i := n.locateDevice(deviceNumber)
	return view.pool.formatDevice(i)
}

func (n *nodeDevices) isShareable(deviceNumber int) bool {
	return hasBit(n.words[deviceNumber>>6].flagMasks.shareable, deviceNumber)
}

// hasBit reports whether word has the bit of device number deviceNumber.
func hasBit(word uint64, deviceNumber int) bool { return word>>(deviceNumber&63)&1 != 0 }
