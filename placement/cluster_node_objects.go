package placement

import (
	"cmp"
	"reflect"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/compactslice"
	"github.com/kallot/kallot/internal/cow"
)

// A PerNodeObjectCopier is a rule that reads a kind of which each node has one object with the
// node's name, such as a NodeResourceTopology. [Cluster.AddNodeFromTemplate] copies that object, and
// [Simulator.Drain] removes it.
type PerNodeObjectCopier interface {
	// IsPerNodeObject reports whether obj has that kind. It must embed ObjectMeta.
	IsPerNodeObject(obj runtime.Object) bool
	// CopyPerNodeObject returns a copy of obj for a new node without pods.
	CopyPerNodeObject(obj runtime.Object, nodeName string) runtime.Object
}

// A nodeLocalObjectIndex has the ResourceSlices and reports of each node. A compact slice stays compact.
type nodeLocalObjectIndex struct {
	nodeNameByObject cow.Map[nodeLocalObjectKey, string]
	objectsByNode    cow.Map[string, cow.Map[nodeLocalObjectKey, runtime.Object]]
}

type nodeLocalObjectKey struct {
	goType reflect.Type
	name   string
}

func getNodeLocalObjectKey(obj runtime.Object) nodeLocalObjectKey {
	return nodeLocalObjectKey{reflect.TypeOf(obj), obj.(metav1.Object).GetName()}
}

func (c *Cluster) findPerNodeObjectCopier(obj runtime.Object) PerNodeObjectCopier {
	for _, copier := range iterateRulesImplementing[PerNodeObjectCopier](c) {
		if copier.IsPerNodeObject(obj) {
			return copier
		}
	}
	return nil
}

// getDescribedNodeName returns the node that obj describes, or "". It returns false if objects of that
// kind never describe a node.
func (c *Cluster) getDescribedNodeName(obj runtime.Object) (name string, kindDescribesNode bool) {
	switch obj := obj.(type) {
	case *resourceapi.ResourceClaim: // the most frequent event
		return "", false
	case *resourceapi.ResourceSlice:
		return *cmp.Or(obj.Spec.NodeName, &name), true
	}
	if c.findPerNodeObjectCopier(obj) == nil {
		return "", false
	}
	return obj.(metav1.Object).GetName(), true
}

// updateNodeLocalObjectIndex applies the addition or deletion of obj to c.nodeLocalObjects.
func (c *Cluster) updateNodeLocalObjectIndex(obj runtime.Object, isDeleted bool) {
	unwrapped := compactslice.UnwrapObjectWithoutAttributes(obj)
	nodeName, kindDescribesNode := c.getDescribedNodeName(unwrapped)
	if !kindDescribesNode {
		return
	}
	index, key := &c.nodeLocalObjects, getNodeLocalObjectKey(unwrapped)
	if oldNodeName, ok := index.nodeNameByObject.Get(key); ok {
		index.nodeNameByObject.Delete(c.owner, key)
		objects := index.objectsByNode.EditOrAdd(c.owner, oldNodeName)
		objects.Delete(c.owner, key)
		if objects.Len() == 0 {
			index.objectsByNode.Delete(c.owner, oldNodeName)
		}
	}
	if nodeName != "" && !isDeleted {
		index.nodeNameByObject.Set(c.owner, key, nodeName)
		index.objectsByNode.EditOrAdd(c.owner, nodeName).Set(c.owner, key, obj)
	}
}

// ListNodeObjects returns the objects that exist only for the named node, sorted by name: its
// reports (see [PerNodeObjectCopier]), and the ResourceSlices of the pools that are entirely on it.
func (c *Cluster) ListNodeObjects(nodeName string) []runtime.Object {
	return c.listNodeObjects(nodeName, compactslice.ExpandObject)
}

// listNodeObjects is ListNodeObjects with convertCompactSlice applied to each stored object.
func (c *Cluster) listNodeObjects(nodeName string, convertCompactSlice func(runtime.Object) runtime.Object) (objects []runtime.Object) {
	type poolGeneration struct {
		driver string
		pool   resourceapi.ResourcePool
	}
	sliceCounts := map[poolGeneration]int64{}
	indexed, _ := c.nodeLocalObjects.objectsByNode.Get(nodeName)
	for _, obj := range indexed.All() {
		obj = convertCompactSlice(obj)
		objects = append(objects, obj)
		if slice, ok := obj.(*resourceapi.ResourceSlice); ok {
			sliceCounts[poolGeneration{slice.Spec.Driver, slice.Spec.Pool}]++
		}
	}
	slices.SortFunc(objects, func(a, b runtime.Object) int {
		x, y := getNodeLocalObjectKey(a), getNodeLocalObjectKey(b)
		return cmp.Or(cmp.Compare(x.name, y.name), cmp.Compare(x.goType.String(), y.goType.String()))
	})
	return slices.DeleteFunc(objects, func(obj runtime.Object) bool {
		slice, ok := obj.(*resourceapi.ResourceSlice)
		return ok && sliceCounts[poolGeneration{slice.Spec.Driver, slice.Spec.Pool}] < slice.Spec.Pool.ResourceSliceCount
	})
}

// applyNodeLocalChange calls change, whose objects affect only nodes that it also changes, and
// keeps the cached results of the other nodes valid.
func (c *Cluster) applyNodeLocalChange(change func()) {
	epoch, activeObserverCount := c.invalidationEpoch, len(c.ruleIndexes.activeObservers)
	change()
	if len(c.ruleIndexes.activeObservers) == activeObserverCount { // otherwise a rule was activated or deactivated
		c.invalidationEpoch = epoch
	}
}
