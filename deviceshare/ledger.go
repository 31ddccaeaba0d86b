package deviceshare

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/resources"
)

// Ledger is the device state cache: the devices of every node, and their allocation to pods.
type Ledger struct {
	*ledgerOptions

	mu          sync.RWMutex
	owner       *cow.Owner
	nodesByName cow.Map[string, *nodeState]
	pods        cow.Map[types.UID, *podRecord]
	// nodeCountsByVendorResource counts, by device type, the nodes that list each vendor resource.
	nodeCountsByVendorResource cow.Map[corev1.ResourceName, [kindCount]int]
}

// ledgerOptions is shared between a ledger and its forks.
type ledgerOptions struct {
	scorer            deviceScorer
	ignoresNUMAZones  bool
	unshareableModels []config.GPUModel
	providerPool      sync.Pool // of *Provider
}

// NewLedger returns an empty Ledger. Unset arguments take their defaults.
func NewLedger(args config.DeviceShareArgs) (*Ledger, error) {
	args = *args.DeepCopy()
	args.Default()
	if err := args.Validate(); err != nil {
		return nil, err
	}
	s := &ledgerOptions{
		scorer:            newScorer(args.ScoringStrategy),
		ignoresNUMAZones:  args.DisableDeviceNUMATopologyAlignment,
		unshareableModels: args.GPUShareUnsupportedModels,
	}
	s.providerPool.New = func() any { return &Provider{providerPool: &s.providerPool} }
	return &Ledger{ledgerOptions: s, owner: cow.NewOwner()}, nil
}

// Fork returns an independent copy, in constant time.
func (l *Ledger) Fork() *Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owner = cow.NewOwner()
	return &Ledger{ledgerOptions: l.ledgerOptions, owner: cow.NewOwner(), nodesByName: l.nodesByName, pods: l.pods, nodeCountsByVendorResource: l.nodeCountsByVendorResource}
}

// SetDevice adds or replaces the devices of a node. The allocations of its pods are kept.
//
// If device is malformed, the node keeps its last valid version. If there is none
// it rejects device requests, unlike a node without a Device object, which accepts
// them all.
func (l *Ledger) SetDevice(device *Device) error {
	if device.Name == "" {
		return errors.New("device: metadata.name: Required value")
	}
	compiled, err := compileDeviceLayout(device)
	if err != nil {
		err = fmt.Errorf("device %q: %w", device.Name, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.updateNode(device.Name, func(n *nodeState) {
		if err == nil || n.layout == nil {
			n.setLayout(compiled, err)
		}
	})
	return err
}

// RemoveDevice removes the devices of a node. The allocations of its pods are
// kept, and no request fits until the Device is set again, or the node and its
// pods are removed too.
func (l *Ledger) RemoveDevice(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.updateNode(name, func(n *nodeState) {
		n.wasDeviceObjectRemoved = n.labels.hasNodeObject && (n.wasDeviceObjectRemoved || n.layout != nil)
		n.setLayout(nil, nil)
	})
}

// Fault returns the error that causes InvalidNode on nodeName, or nil.
func (l *Ledger) Fault(nodeName string) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if n, ok := l.nodesByName.Get(nodeName); ok {
		return cmp.Or(n.deviceObjectErr, n.labels.partitionPolicyErr, n.podAnnotationErr)
	}
	return nil
}

// SetNode records the GPU labels of a node. If they are malformed, the node keeps
// its last valid labels. If there are none, it rejects device requests.
func (l *Ledger) SetNode(node *corev1.Node) error {
	gpuLabels := gpuNodeLabels{
		hasNodeObject:     true,
		vendor:            node.Labels[LabelVendor],
		model:             node.Labels[LabelModel],
		isolationProvider: node.Labels[LabelIsolationProvider],
	}
	gpuLabels.isModelUnshareable = slices.Contains(l.unshareableModels, config.GPUModel{Vendor: gpuLabels.vendor, Model: gpuLabels.model})
	gpuLabels.requiresPartitionTableEntry, gpuLabels.partitionPolicyErr = isPartitionRequired(node.Labels)
	if gpuLabels.partitionPolicyErr != nil {
		gpuLabels.partitionPolicyErr = fmt.Errorf("node %q: %w", node.Name, gpuLabels.partitionPolicyErr)
	}
	l.setLabels(node.Name, gpuLabels)
	return gpuLabels.partitionPolicyErr
}

// RemoveNode deletes the labels of a node. Its Device and pods are removed by
// their own events.
func (l *Ledger) RemoveNode(name string) { l.setLabels(name, gpuNodeLabels{}) }

func (l *Ledger) setLabels(name string, gpuLabels gpuNodeLabels) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n, ok := l.nodesByName.Get(name); ok && (n.labels == gpuLabels || gpuLabels.partitionPolicyErr != nil && n.labels.hasNodeObject && n.labels.partitionPolicyErr == nil) {
		return
	}
	l.updateNode(name, func(n *nodeState) {
		n.labels, n.wasDeviceObjectRemoved = gpuLabels, n.wasDeviceObjectRemoved && gpuLabels.hasNodeObject
		n.resolvePartitionTable()
	})
}

// SetPod adds the AnnotationAllocated of a bound, non-terminal pod to the usage of
// its node. A pod without the annotation keeps the allocation from Reserve. If it
// has none, its requests are counted against devices that no annotation lists; see
// docs/deviceshare.md.
//
// If the annotation is malformed, the pod keeps its last valid allocation on that
// node. If it has none, any device may be in use, so the node rejects requests
// until the annotation is fixed or the pod is removed.
func (l *Ledger) SetPod(pod *corev1.Pod) error {
	record := podRecord{uid: resources.GetPodUIDOrName(pod), nodeName: pod.Spec.NodeName, isBound: true}
	if resources.IsPodTerminal(pod) {
		l.RemovePod(record.uid)
		return nil
	}
	if record.nodeName != "" {
		requests, err := readDeviceRequests(pod)
		if err != nil {
			return err
		}
		text, annotated := pod.Annotations[AnnotationAllocated]
		record.deviceRequests, record.allocatedAnnotation = requests, text
		if (annotated || len(requests) > 0) && l.isPodRecordUnchanged(&record) {
			return nil
		}
		if annotated {
			record.grants, record.annotationErr = parseAllocation(text)
		}
		if record.annotationErr != nil {
			record.annotationErr = apis.WrapPodError(pod, record.annotationErr)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	old, found := l.pods.Get(record.uid)
	sameNode := found && old.nodeName == record.nodeName
	switch {
	case record.annotationErr != nil && sameNode && len(old.grants) > 0:
	case record.annotationErr != nil || len(record.grants) > 0:
		l.addRecord(new(record))
	case found && !old.isBound && (sameNode || record.nodeName == ""):
	case len(record.deviceRequests) > 0:
		l.addRecord(new(record))
	case found:
		l.removeRecord(record.uid)
	}
	return record.annotationErr
}

// isPodRecordUnchanged reports whether record equals the stored record of its pod, as it
// does for most pod updates.
func (l *Ledger) isPodRecordUnchanged(record *podRecord) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	old, found := l.pods.Get(record.uid)
	return found && old.isBound && old.annotationErr == nil && old.nodeName == record.nodeName && old.allocatedAnnotation == record.allocatedAnnotation &&
		slices.Equal(old.deviceRequests, record.deviceRequests)
}

// RemovePod releases a pod's allocation. For a pod without a UID, uid is "namespace/name".
func (l *Ledger) RemovePod(uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.removeRecord(uid)
}

func (l *Ledger) addRecord(record *podRecord) {
	l.removeRecord(record.uid)
	l.pods.Set(l.owner, record.uid, record)
	l.updateNode(record.nodeName, func(n *nodeState) { n.addRecord(record) })
}

func (l *Ledger) removeRecord(uid types.UID) {
	if record, ok := l.pods.Get(uid); ok {
		l.pods.Delete(l.owner, uid)
		l.updateNode(record.nodeName, func(n *nodeState) { n.removeRecord(record) })
	}
}

// updateNode applies change to a copy of the node's state, and stores it.
func (l *Ledger) updateNode(name string, change func(*nodeState)) {
	n := new(nodeState)
	if old, ok := l.nodesByName.Get(name); ok {
		*n = *old
	}
	oldLayout := n.layout
	change(n)
	if n.layout != oldLayout {
		l.updateVendorResourceNodeCounts(oldLayout, -1)
		l.updateVendorResourceNodeCounts(n.layout, +1)
	}
	if n.isEmpty() {
		l.nodesByName.Delete(l.owner, name)
	} else {
		n.equivalenceKeyDigest = new(keys.LazyDigest)
		l.nodesByName.Set(l.owner, name, n)
	}
}
