// Package gangspec compiles the topology inputs of Kubernetes, Koordinator and Kueue to
// the constraints of package placement.
package gangspec

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/gang/kueue"
	"github.com/kallot/kallot/gang/networktopology"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
)

// A Catalog stores the objects that declare topology constraints. The zero value is empty.
type Catalog struct {
	owner cow.LazyOwner

	networkLevels            []*placement.Level                  // of the ClusterNetworkTopology, or nil
	levelsByKueueTopology    cow.Map[string, []*placement.Level] // by Topology name
	networkTopologySpecs     cow.Map[podGroupKey, *networkTopologySpec]
	nativeGroups             cow.Map[nativeGroupKey, *nativeGroup]
	childrenByCompositeGroup cow.Map[gang.ID, cow.Map[nativeGroupKey, struct{}]] // by CompositePodGroup
	podsByKueueWorkload      podIndex                                            // pods with Kueue's annotations and no gang
	podsByDomainAffinityKey  podIndex
}

// A podGroupKey identifies a PodGroup of one of the supported API groups.
type podGroupKey struct {
	apiGroup string
	id       gang.ID
}

var podGroupAPIGroups = []string{schedulingv1beta1.GroupName, gang.SchedulerPluginsGroupVersion.Group, gang.SchemeGroupVersion.Group}

func getPodGroupKey(pg *gang.PodGroup) podGroupKey {
	if group := pg.GroupVersionKind().Group; group == gang.SchedulerPluginsGroupVersion.Group {
		return podGroupKey{group, apis.GetNamespacedName(pg)}
	}
	return podGroupKey{gang.SchemeGroupVersion.Group, apis.GetNamespacedName(pg)}
}

// Fork returns an independent copy in constant time.
func (c *Catalog) Fork() Catalog {
	c.owner.Release()
	return *c
}

// Set adds or replaces obj, and ignores unknown kinds. After an error nothing has changed.
func (c *Catalog) Set(obj runtime.Object) error {
	switch obj := obj.(type) {
	case *corev1.Pod:
		c.setPod(obj)
	case *networktopology.ClusterNetworkTopology:
		levels, err := parseNetworkLayers(obj)
		if err != nil {
			return fmt.Errorf("ClusterNetworkTopology %s: %w", obj.Name, err)
		}
		if obj.Name == defaultNetworkTopologyName {
			c.networkLevels = levels
		}
	case *kueue.Topology:
		levels, err := parseKueueLevels(obj)
		if err != nil {
			return fmt.Errorf("kueue.x-k8s.io Topology %s: %w", obj.Name, err)
		}
		c.levelsByKueueTopology.Set(c.owner.GetOrCreate(), obj.Name, levels)
	case *gang.PodGroup:
		return c.setNetworkTopologySpec(getPodGroupKey(obj), obj)
	case *schedulingv1beta1.PodGroup:
		group, err := parseNativePodGroup(obj)
		if err != nil {
			return err
		}
		if err := c.setNetworkTopologySpec(podGroupKey{schedulingv1beta1.GroupName, group.id}, obj); err != nil {
			return err
		}
		c.setNativeGroupIfConstrained(group)
	case *gang.CompositePodGroup:
		group, err := parseCompositePodGroup(obj)
		if err != nil {
			return err
		}
		c.setNativeGroupIfConstrained(group)
	}
	return nil
}

// Remove deletes obj, which may never have been set.
func (c *Catalog) Remove(obj runtime.Object) {
	switch obj := obj.(type) {
	case *corev1.Pod:
		c.podsByKueueWorkload.setKey(c, obj.UID, "")
		c.podsByDomainAffinityKey.setKey(c, obj.UID, "")
	case *networktopology.ClusterNetworkTopology:
		if obj.Name == defaultNetworkTopologyName {
			c.networkLevels = nil
		}
	case *kueue.Topology:
		c.levelsByKueueTopology.Delete(c.owner.GetOrCreate(), obj.Name)
	case *gang.PodGroup:
		c.networkTopologySpecs.Delete(c.owner.GetOrCreate(), getPodGroupKey(obj))
	case *schedulingv1beta1.PodGroup:
		c.networkTopologySpecs.Delete(c.owner.GetOrCreate(), podGroupKey{schedulingv1beta1.GroupName, apis.GetNamespacedName(obj)})
		c.removeNativeGroup(nativeGroupKey{id: apis.GetNamespacedName(obj)})
	case *gang.CompositePodGroup:
		c.removeNativeGroup(nativeGroupKey{id: apis.GetNamespacedName(obj), isComposite: true})
	}
}

// Validate reports the hierarchies of CompositePodGroups that have a cycle or are too deep.
func (c *Catalog) Validate() error {
	errorsByMessage := map[string]error{}
	for _, group := range c.nativeGroups.All() {
		if _, err := c.findHighestExistingAncestor(group); err != nil {
			errorsByMessage[err.Error()] = err
		}
	}
	return errors.Join(slices.SortedFunc(maps.Values(errorsByMessage), func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })...)
}

func (c *Catalog) setNetworkTopologySpec(key podGroupKey, podGroup metav1.Object) error {
	spec, err := parseNetworkTopologySpec("PodGroup", podGroup)
	if spec != nil {
		c.networkTopologySpecs.Set(c.owner.GetOrCreate(), key, spec)
	} else if err == nil {
		c.networkTopologySpecs.Delete(c.owner.GetOrCreate(), key)
	}
	return err
}

// getNetworkTopologySpec returns the annotation of the PodGroup id, or nil.
func (c *Catalog) getNetworkTopologySpec(id gang.ID) *networkTopologySpec {
	if c.networkTopologySpecs.Len() == 0 {
		return nil
	}
	for _, apiGroup := range podGroupAPIGroups {
		if spec, ok := c.networkTopologySpecs.Get(podGroupKey{apiGroup, id}); ok {
			return spec
		}
	}
	return nil
}

func (c *Catalog) setPod(pod *corev1.Pod) {
	var workload, domainAffinityKey string
	if len(pod.Annotations) > 0 && pod.DeletionTimestamp == nil && !resources.IsPodTerminal(pod) {
		workload = getKueueWorkloadKindAndName(pod)
		domainAffinityKey = pod.Annotations[networktopology.AnnotationDomainAffinityKey]
	}
	c.podsByKueueWorkload.setKey(c, pod.UID, workload)
	c.podsByDomainAffinityKey.setKey(c, pod.UID, domainAffinityKey)
}

// A podIndex groups pods by a key.
type podIndex struct {
	keysByPod cow.Map[types.UID, string]
	podsByKey cow.Map[string, cow.Map[types.UID, struct{}]]
}

// setKey moves the pod uid to key, or removes it if key is "".
func (x *podIndex) setKey(c *Catalog, uid types.UID, key string) {
	var oldKey string
	if x.keysByPod.Len() > 0 {
		oldKey, _ = x.keysByPod.Get(uid)
	}
	if oldKey == key {
		return
	}
	owner := c.owner.GetOrCreate()
	if oldKey != "" {
		x.keysByPod.Delete(owner, uid)
		removeFromSet(owner, &x.podsByKey, oldKey, uid)
	}
	if key != "" {
		x.keysByPod.Set(owner, uid, key)
		x.podsByKey.EditOrAdd(owner, key).Set(owner, uid, struct{}{})
	}
}

// listAssignedPods returns the assumed and bound pods with key, sorted by UID.
func (x *podIndex) listAssignedPods(cluster *placement.Cluster, key string) []*placement.Pod {
	set, _ := x.podsByKey.Get(key)
	return getAssignedPods(cluster, slices.Sorted(maps.Keys(maps.Collect(set.All()))))
}

func getAssignedPods(cluster *placement.Cluster, uids []types.UID) (pods []*placement.Pod) {
	for _, uid := range uids {
		if pod := cluster.Pod(uid); pod != nil && pod.NodeName() != "" {
			pods = append(pods, pod)
		}
	}
	return pods
}

// removeFromSet removes element from sets[key], and then that set if it is empty.
func removeFromSet[K, E comparable](owner *cow.Owner, sets *cow.Map[K, cow.Map[E, struct{}]], key K, element E) {
	set := sets.EditOrAdd(owner, key)
	set.Delete(owner, element)
	if set.Len() == 0 {
		sets.Delete(owner, key)
	}
}
