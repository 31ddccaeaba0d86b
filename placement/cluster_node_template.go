package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// A NodeTemplate describes a node that does not exist yet. See [Cluster.AddNodeFromTemplate].
type NodeTemplate struct {
	Node *corev1.Node
	// Objects are its ResourceSlices, and reports such as a NodeResourceTopology.
	Objects []runtime.Object
	// Pods run on every copy, as DaemonSet pods do.
	Pods []*corev1.Pod
}

// transientTaintPrefixes match the taints that describe the state of one machine.
var transientTaintPrefixes = []string{
	"node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", drainTaintKey, "DeletionCandidateOfClusterAutoscaler", "karpenter.sh/disrupted",
}

// NewNodeTemplate returns a template for more nodes like the named one, with its
// [Cluster.ListNodeObjects], DaemonSet pods and mirror pods. The template is not cordoned,
// and has no taint for a node condition or a pending deletion.
func (c *Cluster) NewNodeTemplate(name string) (NodeTemplate, error) {
	node := c.Node(name)
	if node == nil {
		return NodeTemplate{}, fmt.Errorf("node %q not found", name)
	}
	template := NodeTemplate{Node: new(*node.uneditedObject), Objects: c.ListNodeObjects(name)}
	spec := &template.Node.Spec
	spec.Unschedulable = false
	spec.Taints = slices.DeleteFunc(slices.Clone(spec.Taints), func(taint corev1.Taint) bool {
		return slices.ContainsFunc(transientTaintPrefixes, func(prefix string) bool { return strings.HasPrefix(taint.Key, prefix) })
	})
	for _, pod := range node.pods {
		if isDaemonSetOrMirrorPod(pod.Object) && pod.Object.DeletionTimestamp == nil {
			template.Pods = append(template.Pods, pod.Object)
		}
	}
	slices.SortFunc(template.Pods, func(a, b *corev1.Pod) int { return strings.Compare(string(a.UID), string(b.UID)) })
	return template, nil
}

// AddNodeFromTemplate adds a node with the given name, with copies of the objects and pods of template.
// Its devices are free, except for those that the pods claim.
//
// The name becomes the value of kubernetes.io/hostname, and of other labels that name the node,
// such as topology.topolvm.io/node. The other labels are kept, so the copy is in the template's
// zone and rack.
//
// After an error the node may be incomplete, so call it on a fork.
func (c *Cluster) AddNodeFromTemplate(ctx context.Context, template NodeTemplate, name string) (err error) {
	switch {
	case template.Node == nil:
		return errors.New("NodeTemplate.Node is nil")
	case slices.ContainsFunc(template.Objects, isNil):
		return fmt.Errorf("NodeTemplate.Objects[%d] is nil", slices.IndexFunc(template.Objects, isNil))
	case slices.Contains(template.Pods, nil):
		return fmt.Errorf("NodeTemplate.Pods[%d] is nil", slices.Index(template.Pods, nil))
	case c.Node(name) != nil:
		return fmt.Errorf("cannot copy node %q: node %q exists", template.Node.Name, name)
	}
	c.applyNodeLocalChange(func() {
		for i := 0; i < len(template.Objects) && err == nil; i++ {
			err = c.setNodeLocalObjectCopy(&template, i, name)
		}
		if err == nil {
			err = c.Set(copyNodeWithName(template.Node, name))
		}
	})
	for i := 0; i < len(template.Pods) && err == nil; i++ {
		err = c.bindPodCopy(ctx, template.Pods[i], name)
	}
	return err
}

func copyNodeWithName(original *corev1.Node, name string) *corev1.Node {
	node := &corev1.Node{TypeMeta: original.TypeMeta, Name: name, Annotations: original.Annotations, Spec: original.Spec, Status: original.Status}
	node.Labels = make(map[string]string, len(original.Labels)+1)
	hostname := original.Labels[corev1.LabelHostname]
	for key, value := range original.Labels {
		// A template is often named after its instance type or pool, whose label must stay.
		if value != "" && (value == original.Name || value == hostname) && isPerNodeLabel(key) {
			value = name
		}
		node.Labels[key] = value
	}
	node.Labels[corev1.LabelHostname] = name
	return node
}

// isPerNodeLabel reports whether the name part of key is that of a label which identifies a
// node, such as topology.topolvm.io/node.
func isPerNodeLabel(key string) bool {
	name := strings.ToLower(key[strings.LastIndex(key, "/")+1:])
	return slices.Contains([]string{"hostname", "host", "node", "nodename", "node-name"}, name)
}

func (c *Cluster) setNodeLocalObjectCopy(template *NodeTemplate, objectIndex int, nodeName string) error {
	obj, templateName := template.Objects[objectIndex], template.Node.Name
	if original, ok := obj.(*resourceapi.ResourceSlice); ok {
		// The common prefix keeps the slices of a pool in order.
		slice := &resourceapi.ResourceSlice{Name: nodeName + "-" + original.Name, Spec: original.Spec}
		if original.Spec.NodeName == nil {
			return fmt.Errorf("ResourceSlice %q: spec.nodeName is required in a node template", original.Name)
		}
		slice.Spec.NodeName = &nodeName
		if pool := &slice.Spec.Pool; strings.Contains(pool.Name, templateName) {
			pool.Name = strings.Replace(pool.Name, templateName, nodeName, 1)
		} else {
			pool.Name += "-" + nodeName
		}
		return c.Set(slice)
	}
	copier := c.findPerNodeObjectCopier(obj)
	if copier == nil {
		return fmt.Errorf("NodeTemplate.Objects[%d]: no rule copies a %T", objectIndex, obj)
	}
	return c.Set(copier.CopyPerNodeObject(obj, nodeName))
}

// bindPodCopy binds a copy of a template's pod to the named node, without filtering.
func (c *Cluster) bindPodCopy(ctx context.Context, original *corev1.Pod, nodeName string) error {
	pod, recreatedObjects := c.recreatePod(original)
	pod.ObjectMeta = metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name + "-" + nodeName, UID: types.UID(pod.Namespace + "/" + pod.Name + "/" + nodeName),
		Labels: pod.Labels, Annotations: pod.Annotations, OwnerReferences: pod.OwnerReferences,
	}
	if err := c.copyGeneratedClaims(pod, recreatedObjects, nodeName); err != nil {
		return err
	}
	pod.Status = corev1.PodStatus{}
	if needsAllocation := len(pod.Spec.ResourceClaims) > 0 || len(pod.Annotations) < len(original.Annotations); needsAllocation {
		a, err := c.Prepare(ctx, pod)
		if err != nil {
			return err
		}
		if _, rejection := a.Reserve(c.Node(nodeName)); !rejection.Refused() {
			return a.Bind()
		}
	}
	pod.Spec.NodeName = nodeName
	return c.Set(pod)
}

// copyGeneratedClaims gives pod its own copy of each claim in its status that is among recreatedObjects,
// the result of recreatePod. Those are the claims whose ResourceClaimTemplate is missing.
func (c *Cluster) copyGeneratedClaims(pod *corev1.Pod, recreatedObjects []runtime.Object, nodeName string) (err error) {
	for _, obj := range recreatedObjects {
		original, isClaim := obj.(*resourceapi.ResourceClaim)
		statusIndex := slices.IndexFunc(pod.Status.ResourceClaimStatuses, func(status corev1.PodResourceClaimStatus) bool {
			return isClaim && status.ResourceClaimName != nil && *status.ResourceClaimName == original.Name
		})
		if statusIndex < 0 {
			continue
		}
		claim := &resourceapi.ResourceClaim{Namespace: pod.Namespace, Name: original.Name + "-" + nodeName, Spec: original.Spec}
		claim.UID = types.UID(claim.Namespace + "/" + claim.Name)
		c.applyNodeLocalChange(func() { err = errors.Join(err, c.Set(claim)) })
		pod.Spec.ResourceClaims = slices.Clone(pod.Spec.ResourceClaims)
		for i, entry := range pod.Spec.ResourceClaims {
			if entry.Name == pod.Status.ResourceClaimStatuses[statusIndex].Name {
				pod.Spec.ResourceClaims[i] = corev1.PodResourceClaim{Name: entry.Name, ResourceClaimName: &claim.Name}
			}
		}
	}
	return err
}
