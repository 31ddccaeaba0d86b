package resources

import (
	"encoding/json"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// AnnotationNodeReservation is Koordinator's annotation for resources that pods cannot use.
const AnnotationNodeReservation = "node.koordinator.sh/reservation"

// A NodeReservation is the decoded value of AnnotationNodeReservation.
type NodeReservation struct {
	// Amounts is the field resources. If reservedCPUs is set, its size replaces cpu.
	Amounts List
	// onlyExcludesCPUsFromPinning is true for the applyPolicy ReservedCPUsOnly, which only excludes
	// reservedCPUs from pinning.
	onlyExcludesCPUsFromPinning bool
}

// ParseNodeReservation decodes AnnotationNodeReservation, which may be absent or empty.
func ParseNodeReservation(annotations map[string]string) (NodeReservation, error) {
	text := annotations[AnnotationNodeReservation]
	if text == "" {
		return NodeReservation{}, nil
	}
	reservation, err := decodeNodeReservation(text)
	if err != nil {
		return NodeReservation{}, fmt.Errorf("metadata.annotations[%s]: %w", AnnotationNodeReservation, err)
	}
	return reservation, nil
}

func decodeNodeReservation(text string) (reservation NodeReservation, err error) {
	var fields struct {
		Resources    LengthLimitedResourceList `json:"resources"`
		ReservedCPUs string                    `json:"reservedCPUs"`
		ApplyPolicy  string                    `json:"applyPolicy"`
	}
	if err := json.Unmarshal([]byte(text), &fields); err != nil {
		return reservation, err
	}
	switch fields.ApplyPolicy {
	case "", "Default":
	case "ReservedCPUsOnly":
		reservation.onlyExcludesCPUsFromPinning = true
	default:
		return reservation, fmt.Errorf("applyPolicy: must be Default or ReservedCPUsOnly, not %.40q", fields.ApplyPolicy)
	}
	quantities := fields.Resources.ToResourceList()
	if fields.ReservedCPUs != "" {
		cpus, err := ParseCPUList(fields.ReservedCPUs)
		if err != nil {
			return reservation, fmt.Errorf("reservedCPUs: %w", err)
		}
		quantities[corev1.ResourceCPU] = *resource.NewQuantity(int64(cpus.Count()), resource.DecimalSI)
	}
	reservation.Amounts, err = NewList(quantities)
	if err != nil {
		return reservation, fmt.Errorf("resources: %w", err)
	}
	return reservation, nil
}

// GetAllocatableReduction returns the amount by which r reduces a node's allocatable for name. It is
// 0 for the batch resources, from which koord-manager has already subtracted r.
func (r NodeReservation) GetAllocatableReduction(name corev1.ResourceName) int64 {
	if r.onlyExcludesCPUsFromPinning || name == "kubernetes.io/batch-cpu" || name == "kubernetes.io/batch-memory" {
		return 0
	}
	return r.Amounts.Get(name)
}

// GetUnreservedAllocatable returns status.allocatable of node minus its NodeReservation, with no
// amount below zero. The caller must not modify the result, and must validate its
// quantities.
func GetUnreservedAllocatable(node *corev1.Node) (corev1.ResourceList, error) {
	reservation, err := ParseNodeReservation(node.Annotations)
	if err != nil || len(reservation.Amounts) == 0 {
		return node.Status.Allocatable, err
	}
	allocatable := maps.Clone(node.Status.Allocatable)
	for name, quantity := range allocatable {
		reduction := reservation.GetAllocatableReduction(name)
		if amount, err := ToAmount(name, quantity); err == nil && reduction > 0 {
			allocatable[name] = ToQuantity(name, max(amount-reduction, 0), quantity.Format)
		}
	}
	return allocatable, nil
}
