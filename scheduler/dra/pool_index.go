package dra

import (
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

type poolID struct{ driver, name string }

// noNodeName is the node name of a slice without spec.nodeName.
const noNodeName = ""

// A poolResultInvalidator invalidates the cached results of the nodes that a change can affect, which
// are all nodes of the changed pool: its slices share counters, a generation and a slice
// count. It is not safe for concurrent use.
type poolResultInvalidator struct {
	resultCache     *resultCache
	poolBySliceName map[string]poolID
	// nodeNameByPoolAndSlice has the node name of each slice, by pool and slice name.
	nodeNameByPoolAndSlice map[poolID]map[string]string
}

func newPoolResultInvalidator(results *resultCache) poolResultInvalidator {
	return poolResultInvalidator{results, map[string]poolID{}, map[poolID]map[string]string{}}
}

func (x poolResultInvalidator) setSlice(slice *resourceapi.ResourceSlice) {
	x.removeSlice(slice.Name)
	pool := poolID{slice.Spec.Driver, slice.Spec.Pool.Name}
	if x.nodeNameByPoolAndSlice[pool] == nil {
		x.nodeNameByPoolAndSlice[pool] = map[string]string{}
	}
	x.poolBySliceName[slice.Name] = pool
	x.nodeNameByPoolAndSlice[pool][slice.Name] = ptr.Deref(slice.Spec.NodeName, noNodeName)
	x.invalidatePool(pool)
}

func (x poolResultInvalidator) removeSlice(name string) {
	pool, found := x.poolBySliceName[name]
	if !found {
		return
	}
	x.invalidatePool(pool)
	delete(x.poolBySliceName, name)
	delete(x.nodeNameByPoolAndSlice[pool], name)
	if len(x.nodeNameByPoolAndSlice[pool]) == 0 {
		delete(x.nodeNameByPoolAndSlice, pool)
	}
}

// invalidateNodesOfDevices must be called after the devices of results are allocated or released.
func (x poolResultInvalidator) invalidateNodesOfDevices(results []resourceapi.DeviceRequestAllocationResult) {
	for i := range results {
		x.invalidatePool(poolID{results[i].Driver, results[i].Pool})
	}
}

// maxSlicesForNodeInvalidation is the pool size above which clearing the cache is cheaper than
// visiting the pool's nodes.
const maxSlicesForNodeInvalidation = 64

func (x poolResultInvalidator) invalidatePool(pool poolID) {
	for _, node := range x.nodeNameByPoolAndSlice[pool] {
		if node == noNodeName || len(x.nodeNameByPoolAndSlice[pool]) > maxSlicesForNodeInvalidation {
			x.resultCache.invalidateAll()
			return
		}
		x.resultCache.invalidateNode(node)
	}
}
