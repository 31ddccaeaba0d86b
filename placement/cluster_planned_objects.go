package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
)

// PlannedObjects are the objects that nominated pods will write: those of [Attempt.Write], such as
// allocated claims, and each pod for which Reserve has returned annotations, with those and its
// spec.nodeName. They are for reading only. The zero value is empty.
type PlannedObjects struct {
	objectsByNode         cow.Map[string, []runtime.Object]
	objectCount, podCount int
}

// NewPlannedObjectsFromPods returns the PlannedObjects of pods, which have their planned spec.nodeName and
// annotations. It is for a scheduler that records nominations itself.
func NewPlannedObjectsFromPods(pods []*corev1.Pod) (planned PlannedObjects) {
	owner := cow.NewOwner()
	for _, pod := range pods {
		planned.addObjects(owner, pod.Spec.NodeName, pod)
	}
	return planned
}

// Len returns the number of objects, including pods.
func (p *PlannedObjects) Len() int { return p.objectCount }

// CountPods returns the number of objects that are pods.
func (p *PlannedObjects) CountPods() int { return p.podCount }

// ListOnNode returns the objects of the pods that are nominated for the named node.
func (p *PlannedObjects) ListOnNode(nodeName string) []runtime.Object {
	objects, _ := p.objectsByNode.Get(nodeName)
	return objects
}

// ListAll returns the objects of all nodes, in no particular order.
func (p *PlannedObjects) ListAll() (all []runtime.Object) {
	for _, objects := range p.objectsByNode.All() {
		all = append(all, objects...)
	}
	return all
}

func (p *PlannedObjects) addObjects(owner *cow.Owner, nodeName string, objects ...runtime.Object) {
	if len(objects) > 0 {
		p.objectsByNode.Set(owner, nodeName, slices.Concat(p.ListOnNode(nodeName), objects))
	}
	for _, obj := range objects {
		p.updateCounts(obj, +1)
	}
}

// removeNominee removes the pod with uid, and the objects of its reservation.
func (p *PlannedObjects) removeNominee(owner *cow.Owner, uid types.UID, reservation reserveResult) {
	var remaining []runtime.Object
	for _, obj := range p.ListOnNode(reservation.nodeName) {
		if pod, isPod := obj.(*corev1.Pod); isPod && pod.UID == uid || slices.Contains(reservation.writtenObjects, obj) {
			p.updateCounts(obj, -1)
		} else {
			remaining = append(remaining, obj)
		}
	}
	if len(remaining) == 0 {
		p.objectsByNode.Delete(owner, reservation.nodeName)
	} else {
		p.objectsByNode.Set(owner, reservation.nodeName, remaining)
	}
}

func (p *PlannedObjects) updateCounts(obj runtime.Object, delta int) {
	p.objectCount += delta
	if _, isPod := obj.(*corev1.Pod); isPod {
		p.podCount += delta
	}
}
