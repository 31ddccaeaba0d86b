package manifest

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/compactslice"
)

// Of returns the objects of type T, such as *corev1.Pod, in order.
func Of[T runtime.Object](objects []runtime.Object) []T {
	var found []T
	for _, obj := range objects {
		if typed, ok := obj.(T); ok {
			found = append(found, typed)
		}
	}
	return found
}

// Nodes returns the Node objects. If there are none, it returns a Node that has
// only a name for each nodeName in a slice or device, in order of first mention.
func Nodes(objects []runtime.Object) []*corev1.Node {
	nodes := Of[*corev1.Node](objects)
	if len(nodes) > 0 {
		return nodes
	}
	seen := map[string]bool{"": true}
	addNodeName := func(name *string) {
		if name != nil && !seen[*name] {
			seen[*name] = true
			nodes = append(nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: *name}})
		}
	}
	for _, slice := range Of[*resourceapi.ResourceSlice](compactslice.UnwrapObjectsWithoutAttributes(objects)) {
		addNodeName(slice.Spec.NodeName)
		for i := range slice.Spec.Devices {
			addNodeName(slice.Spec.Devices[i].NodeName)
		}
	}
	return nodes
}

// PendingClaims returns, in order, the claims that have no allocation and a
// claim made from each template, which takes the template's name.
func PendingClaims(objects []runtime.Object) []*resourceapi.ResourceClaim {
	var claims []*resourceapi.ResourceClaim
	for _, obj := range objects {
		switch obj := obj.(type) {
		case *resourceapi.ResourceClaim:
			if obj.Status.Allocation == nil {
				claims = append(claims, obj)
			}
		case *resourceapi.ResourceClaimTemplate:
			spec := obj.Spec.DeepCopy()
			claim := &resourceapi.ResourceClaim{ObjectMeta: spec.ObjectMeta, Spec: spec.Spec}
			claim.Namespace, claim.Name = obj.Namespace, obj.Name
			claims = append(claims, claim)
		}
	}
	return claims
}

// A ClassLister contains device classes by name. It is the DeviceClassLister that
// an allocator takes.
type ClassLister map[string]*resourceapi.DeviceClass

// Classes returns the device classes among objects.
func Classes(objects []runtime.Object) ClassLister {
	classes := ClassLister{}
	for _, class := range Of[*resourceapi.DeviceClass](objects) {
		classes[class.Name] = class
	}
	return classes
}

// List returns the classes, sorted by name.
func (l ClassLister) List() ([]*resourceapi.DeviceClass, error) {
	classes := make([]*resourceapi.DeviceClass, 0, len(l))
	for _, name := range slices.Sorted(maps.Keys(l)) {
		classes = append(classes, l[name])
	}
	return classes, nil
}

// Get returns the named class, or the NotFound error of an API server.
func (l ClassLister) Get(name string) (*resourceapi.DeviceClass, error) {
	if class, ok := l[name]; ok {
		return class, nil
	}
	return nil, apierrors.NewNotFound(resourceapi.Resource("deviceclasses"), name)
}
