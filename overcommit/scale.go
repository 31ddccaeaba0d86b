package overcommit

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/resources"
)

// Scale returns a copy of node as of time now: annotated with its ratios and its
// unscaled amounts, and with cpu and memory scaled in status.allocatable and
// status.capacity. CPUs that the agent reports as pinned are not scaled.
//
// node is treated as a stored object, so the unscaled amounts come from its
// annotations if it has them, and Scale is idempotent. node need not be in the
// ledger. The copy is shallow except for those three maps.
func (l *Ledger) Scale(node *corev1.Node, now time.Time) (*corev1.Node, error) {
	return l.scaleInPlace(copyNodeForScaling(node), now)
}

// ScaleUpdate is Scale for a status update in an admission webhook. An amount that
// differs between update and storedNode is a new unscaled amount. An amount that is
// unchanged, as with every writer but the kubelet, is already scaled and is not
// scaled again.
//
// A machine that is resized to exactly its scaled amount looks unchanged, so every
// amount in the first update with a new boot ID, which is the kubelet's, is treated
// as unscaled. After such a resize without a reboot, the node is overcommitted less
// than configured until its original_* annotations are corrected.
func (l *Ledger) ScaleUpdate(storedNode, update *corev1.Node, now time.Time) (*corev1.Node, error) {
	node := copyNodeForScaling(update)
	rebooted := recordBootID(storedNode, node)
	for r := range annotationKeysByResource {
		k := &annotationKeysByResource[r]
		for statusListIndex, quantities := range getStatusLists(node) {
			updated, _ := getStatusAmount(k.resourceName, quantities)
			storedAmount, _ := getStatusAmount(k.resourceName, getStatusLists(storedNode)[statusListIndex])
			storedOriginal, wasScaled := storedNode.Annotations[k.originalAmountAnnotationByStatusList[statusListIndex]]
			switch {
			case rebooted:
				delete(node.Annotations, k.originalAmountAnnotationByStatusList[statusListIndex])
			case updated.isPresent && updated.amount == storedAmount.amount && wasScaled:
				node.Annotations[k.originalAmountAnnotationByStatusList[statusListIndex]] = storedOriginal
			case updated.isPresent && updated.amount == getAnnotatedAmount(update, k.resourceName, k.scaledAmountAnnotationByStatusList[statusListIndex]).amount:
				// update is already scaled, because a webhook may be called twice.
			default:
				delete(node.Annotations, k.originalAmountAnnotationByStatusList[statusListIndex])
			}
		}
	}
	return l.scaleInPlace(node, now)
}

// recordBootID annotates update with its boot ID, and reports whether the node was
// last scaled under a different one. Unlike the stored status, the annotation also
// distinguishes a second webhook call for one update from the first.
func recordBootID(storedNode, update *corev1.Node) (rebooted bool) {
	bootID := update.Status.NodeInfo.BootID
	if bootID == "" {
		return false
	}
	recordedBootID := cmp.Or(update.Annotations[lastStatusBootIDAnnotation], storedNode.Annotations[lastStatusBootIDAnnotation], bootID)
	update.Annotations[lastStatusBootIDAnnotation] = bootID
	return recordedBootID != bootID
}

// Annotations returns the JSON merge patch that a controller must apply to the
// annotations of node: a nil value removes its key. It is empty if node is up to
// date. The status is scaled on its next update.
//
// Only ScaleUpdate can determine the unscaled amounts, so the patch never sets them,
// and sets no scaled amounts on a node that ScaleUpdate has not processed.
func (l *Ledger) Annotations(node *corev1.Node, now time.Time) (map[string]*string, error) {
	scaled, err := l.Scale(node, now)
	if err != nil {
		return nil, err
	}
	patch := map[string]*string{}
	for r := range annotationKeysByResource {
		k := &annotationKeysByResource[r]
		if !getAnnotatedAmount(node, k.resourceName, k.originalAmountAnnotationByStatusList[allocatableIndex]).isPresent || !getAnnotatedAmount(node, k.resourceName, k.originalAmountAnnotationByStatusList[capacityIndex]).isPresent {
			delete(scaled.Annotations, k.scaledAmountAnnotationByStatusList[allocatableIndex])
			delete(scaled.Annotations, k.scaledAmountAnnotationByStatusList[capacityIndex])
		}
		for _, key := range [...]string{k.ratioAnnotation, k.realtimeRatioAnnotation, k.scaledAmountAnnotationByStatusList[allocatableIndex], k.scaledAmountAnnotationByStatusList[capacityIndex]} {
			old, had := node.Annotations[key]
			switch value, ok := scaled.Annotations[key]; {
			case ok == had && value == old:
			case ok:
				patch[key] = &value
			default:
				patch[key] = nil
			}
		}
	}
	return patch, nil
}

// scaleInPlace modifies the annotations, allocatable and capacity of node.
func (l *Ledger) scaleInPlace(node *corev1.Node, now time.Time) (*corev1.Node, error) {
	configuredRatios, reported := l.getScalingInputs(node, now)
	pinned := [scaledResourceCount]int64{cpuIndex: reported.pinnedMilliCPU}
	for r := range annotationKeysByResource {
		k := &annotationKeysByResource[r]
		node.Annotations[k.ratioAnnotation] = configuredRatios[r].String()
		if text := reported.realtimeRatioTexts[r]; text != nil {
			node.Annotations[k.realtimeRatioAnnotation] = *text
		} else if reported.exists {
			delete(node.Annotations, k.realtimeRatioAnnotation)
		}
		ratio, _ := getEffectiveRatio(node, k)
		for statusListIndex, quantities := range getStatusLists(node) {
			original, err := getUnscaledAmount(node, r, statusListIndex)
			if err != nil {
				return nil, err
			}
			if !original.isPresent {
				delete(node.Annotations, k.originalAmountAnnotationByStatusList[statusListIndex])
				delete(node.Annotations, k.scaledAmountAnnotationByStatusList[statusListIndex])
				continue
			}
			scaled := resources.ToQuantity(k.resourceName, ratio.Scale(original.amount, pinned[r]), original.format)
			node.Annotations[k.originalAmountAnnotationByStatusList[statusListIndex]] = new(resources.ToQuantity(k.resourceName, original.amount, original.format)).String()
			node.Annotations[k.scaledAmountAnnotationByStatusList[statusListIndex]] = scaled.String()
			quantities[k.resourceName] = scaled
		}
	}
	return node, nil
}

// getScalingInputs returns the configured ratios and the agent report for object.
func (l *Ledger) getScalingInputs(object *corev1.Node, now time.Time) (configuredRatios [scaledResourceCount]Ratio, report agentReport) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if pool, _ := l.poolsByName.Get(object.Labels[LabelPool]); len(pool.configs) > 0 {
		configuredRatios = pool.configs[0].getRatiosAt(now)
	}
	n, _ := l.nodesByName.Get(object.Name)
	return configuredRatios, n.report
}

// optionalQuantity is a decoded quantity of a node's status or annotations.
type optionalQuantity struct {
	isPresent bool
	amount    int64
	format    resource.Format
}

func getStatusAmount(name corev1.ResourceName, quantities corev1.ResourceList) (optionalQuantity, error) {
	q, ok := quantities[name]
	amount, err := resources.ToAmount(name, q)
	return optionalQuantity{ok && err == nil, amount, q.Format}, err
}

// getAnnotatedAmount returns the quantity under key. A malformed one is not present.
func getAnnotatedAmount(node *corev1.Node, name corev1.ResourceName, key string) optionalQuantity {
	q, err := resources.ParseLengthLimitedQuantity(node.Annotations[key])
	if err != nil {
		return optionalQuantity{}
	}
	amount, err := resources.ToAmount(name, q)
	return optionalQuantity{err == nil, amount, q.Format}
}

// getUnscaledAmount returns the unscaled amount of the resource at resourceIndex in the status list at
// statusListIndex of a stored node.
func getUnscaledAmount(node *corev1.Node, resourceIndex, statusListIndex int) (optionalQuantity, error) {
	k := &annotationKeysByResource[resourceIndex]
	status, err := getStatusAmount(k.resourceName, getStatusLists(node)[statusListIndex])
	if err != nil {
		return optionalQuantity{}, fmt.Errorf("node %q: %s: %s %w", node.Name, statusPaths[statusListIndex], k.resourceName, err)
	}
	// Scaling never reduces an amount, so a status below the annotation is more recent:
	// the machine was downsized while the webhook was unavailable.
	if annotated := getAnnotatedAmount(node, k.resourceName, k.originalAmountAnnotationByStatusList[statusListIndex]); status.isPresent && annotated.isPresent && annotated.amount <= status.amount {
		return annotated, nil
	}
	return status, nil
}

func copyNodeForScaling(node *corev1.Node) *corev1.Node {
	copied := *node
	copied.Annotations = make(map[string]string, len(node.Annotations)+6*len(annotationKeysByResource))
	maps.Copy(copied.Annotations, node.Annotations)
	copied.Status.Allocatable, copied.Status.Capacity = maps.Clone(node.Status.Allocatable), maps.Clone(node.Status.Capacity)
	return &copied
}
