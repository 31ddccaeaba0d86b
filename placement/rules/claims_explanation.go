package rules

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/placement"
)

// A lazyClaimExplanation runs Inventory.Explain only when its full text is requested.
type lazyClaimExplanation struct {
	ctx       context.Context
	inventory *allocator.Inventory
	node      *corev1.Node
	claimSet  *unallocatedClaimSet
}

var _ placement.NodeDiagnoser = (*lazyClaimExplanation)(nil)

func (e *lazyClaimExplanation) Summarize() string { return "node(s) could not allocate the claims" }

func (e *lazyClaimExplanation) String() string { return e.Summarize() + " (" + e.Diagnose().Text + ")" }

func (e *lazyClaimExplanation) Diagnose() placement.Diagnosis {
	explanation, err := e.inventory.Explain(e.ctx, e.node, e.claimSet.preparedClaims)
	if err != nil {
		return placement.Diagnosis{GroupKey: "error", Text: err.Error(), Shortfall: 1}
	}
	// Without Holders and generated claim names, equal failures of different nodes and
	// replicas have equal messages.
	hasTaintedDevices := false
	for i := range explanation.Requests {
		explanation.Requests[i].Holders = nil
		hasTaintedDevices = hasTaintedDevices || explanation.Requests[i].Tainted > 0
	}
	text := explanation.String()
	compareByNameLengthDescending := func(a, b claimRecord) int { return len(b.Name) - len(a.Name) } // one name may be a prefix of another
	for _, claim := range slices.SortedStableFunc(slices.Values(e.claimSet.records), compareByNameLengthDescending) {
		text = strings.ReplaceAll(text, apis.GetNamespacedName(claim).String(), claim.podClaimName)
	}
	conflict := &explanation.Conflict
	groupKey := fmt.Sprint(conflict.Requests, conflict.EvenIfIdle, len(conflict.Constraints), len(explanation.Pools), hasTaintedDevices)
	return placement.Diagnosis{GroupKey: groupKey, Text: text, Shortfall: explanation.ComputeShortfall()}
}
