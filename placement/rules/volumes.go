package rules

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
)

// volumeAffinityRule enforces spec.nodeAffinity of the PersistentVolumes that are bound to a
// pod's claims. It neither binds claims nor checks attachment limits.
type volumeAffinityRule struct {
	owner                *cow.Owner
	volumeNameByClaim    cow.Map[types.NamespacedName, string]
	nodeSelectorByVolume cow.Map[string, volumeNodeSelector]
}

type volumeNodeSelector struct {
	*parsedNodeAffinity
	cacheKey string // equal for equal selectors
}

var _ placement.LazyRule = (*volumeAffinityRule)(nil)

func newVolumeAffinityRule(setup placement.Setup) (placement.Rule, error) {
	return &volumeAffinityRule{owner: cow.NewOwner()}, requireNoArgs(setup)
}

func (r *volumeAffinityRule) Fork() placement.Rule {
	fork := *r
	r.owner = cow.NewOwner()
	fork.owner = cow.NewOwner()
	return &fork
}

func (r *volumeAffinityRule) IsActive() bool { return r.nodeSelectorByVolume.Len() > 0 }

func (r *volumeAffinityRule) Set(c *placement.Cluster, obj runtime.Object) error {
	switch obj := obj.(type) {
	case *corev1.PersistentVolumeClaim:
		r.volumeNameByClaim.Set(r.owner, apis.GetNamespacedName(obj), obj.Spec.VolumeName)
	case *corev1.PersistentVolume:
		if obj.Spec.NodeAffinity == nil || obj.Spec.NodeAffinity.Required == nil {
			r.Remove(c, obj)
			return nil
		}
		selector, err := parseNodeSelector(obj.Spec.NodeAffinity.Required)
		if err != nil {
			return fmt.Errorf("PersistentVolume %s: spec.nodeAffinity.required: %w", obj.Name, err)
		}
		encoded, _ := obj.Spec.NodeAffinity.Required.Marshal() // no field of NodeSelector can fail to marshal
		r.nodeSelectorByVolume.Set(r.owner, obj.Name, volumeNodeSelector{selector, string(encoded)})
	}
	return nil
}

func (r *volumeAffinityRule) Remove(_ *placement.Cluster, obj runtime.Object) {
	switch obj := obj.(type) {
	case *corev1.PersistentVolumeClaim:
		r.volumeNameByClaim.Delete(r.owner, apis.GetNamespacedName(obj))
	case *corev1.PersistentVolume:
		r.nodeSelectorByVolume.Delete(r.owner, obj.Name)
	}
}

func (r *volumeAffinityRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	if !r.IsActive() {
		return placement.Steps{}, nil
	}
	type boundVolume struct {
		selector  volumeNodeSelector
		rejection placement.Reason
	}
	var volumes []boundVolume
	var volumeNamesKey, selectorsKey keys.Key
	pod := a.Pod.Object
	for i := range pod.Spec.Volumes {
		source := pod.Spec.Volumes[i].PersistentVolumeClaim
		if source == nil {
			continue
		}
		name, _ := r.volumeNameByClaim.Get(types.NamespacedName{Namespace: pod.Namespace, Name: source.ClaimName})
		if selector, ok := r.nodeSelectorByVolume.Get(name); ok {
			text := placement.Text("node(s) did not match the node affinity of PersistentVolume " + name)
			volumes = append(volumes, boundVolume{selector, newUnresolvableRejection(CodeVolumeNodeAffinity, text)})
			volumeNamesKey = volumeNamesKey.AppendStrings(name)
			selectorsKey = selectorsKey.AppendStrings(selector.cacheKey)
		}
	}
	if len(volumes) == 0 {
		return placement.Steps{}, nil
	}
	filterNode := func(node *placement.Node) placement.Reason {
		for _, volume := range volumes {
			if !volume.selector.matchesNode(node.Object) {
				return volume.rejection
			}
		}
		return placement.Reason{}
	}
	// The reasons name the volumes, but pods whose volumes have equal selectors pass the same nodes.
	c := a.Cluster
	pruning := volumes[0].selector.newCandidatePruning(c)
	pruning.Conditions = []placement.FilterCondition{{CacheKey: selectorsKey.String(), Passes: func(nodeIndex int) bool { return !filterNode(c.NodeAt(nodeIndex)).Refused() }}}
	return placement.Steps{Key: volumeNamesKey.String(), Filter: filterNode, Pruning: pruning}, nil
}
