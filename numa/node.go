package numa

import (
	"cmp"
	"fmt"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/resources"
)

// The labels and the annotation of a Node.
const (
	bindPolicyLabel              = "node.koordinator.sh/cpu-bind-policy"
	topologyPolicyLabel          = "node.koordinator.sh/numa-topology-policy"
	allocateStrategyLabel        = "node.koordinator.sh/numa-allocate-strategy"
	amplificationRatioAnnotation = "node.koordinator.sh/resource-amplification-ratio"
)

var nodeBindPolicies = map[string]config.CPUBindPolicy{
	"FullPCPUsOnly": config.CPUBindPolicyFullPCPUs,
	"SpreadByPCPUs": config.CPUBindPolicySpreadByPCPUs,
}

// nodeSettings is the decoded form of a Node object. The zero value means that there is none.
type nodeSettings struct {
	nodePolicies
	unreservedAllocatable resources.Vector
}

type nodePolicies struct {
	hasNodeObject         bool
	bindPolicy            config.CPUBindPolicy
	topologyPolicy        Policy
	allocateStrategy      config.NUMAAllocateStrategy
	cpuAmplificationRatio amplificationRatioNanos
}

func (o *ledgerOptions) readNode(node *corev1.Node) (nodeSettings, error) {
	s := nodeSettings{nodePolicies: nodePolicies{
		hasNodeObject:    true,
		bindPolicy:       nodeBindPolicies[node.Labels[bindPolicyLabel]],
		topologyPolicy:   Policy(node.Labels[topologyPolicyLabel]),
		allocateStrategy: config.NUMAAllocateStrategy(node.Labels[allocateStrategyLabel]),
	}}
	quantities, reservationErr := resources.GetUnreservedAllocatable(node)
	allocatable, err := convertQuantities(field.NewPath("status", "allocatable"), quantities)
	s.unreservedAllocatable = o.toNodeResourceVector(allocatable)
	err = cmp.Or(err, reservationErr, s.cpuAmplificationRatio.readAnnotation(node.Annotations),
		apis.ValidateLabelEmptyOrOneOf(bindPolicyLabel, node.Labels[bindPolicyLabel], "None", "FullPCPUsOnly", "SpreadByPCPUs"),
		apis.ValidateLabelEmptyOrOneOf(topologyPolicyLabel, s.topologyPolicy, topologyPolicies...),
		apis.ValidateLabelEmptyOrOneOf(allocateStrategyLabel, s.allocateStrategy, allocateStrategies...),
	)
	if err != nil {
		return nodeSettings{}, fmt.Errorf("node %q: %w", node.Name, err)
	}
	return s, nil
}

// amplificationRatioNanos is the CPU amplification in billionths, or 0 for none. It is
// an integer because in floating point 3000m x 1.1 rounds up to 3301m.
type amplificationRatioNanos int64

const (
	ratioNanosPerUnit     = 1_000_000_000
	maxAmplificationRatio = 1000
)

func (r *amplificationRatioNanos) readAnnotation(annotations map[string]string) error {
	var ratios struct {
		CPU float64 `json:"cpu"`
	}
	if err := decodeAnnotation(annotations, amplificationRatioAnnotation, &ratios); err != nil {
		return err
	}
	if ratios.CPU < 0 || ratios.CPU > maxAmplificationRatio {
		return field.Invalid(apis.NewAnnotationPath(amplificationRatioAnnotation).Child("cpu"), ratios.CPU, fmt.Sprintf("must be from 0 to %d", maxAmplificationRatio))
	}
	if ratios.CPU > 1 {
		*r = amplificationRatioNanos(math.Round(ratios.CPU * ratioNanosPerUnit))
	}
	return nil
}

// amplifyMilliCPU multiplies milli by r and rounds up.
func (r amplificationRatioNanos) amplifyMilliCPU(milli int64) int64 {
	if r == 0 {
		return milli
	}
	quotient, remainder, _ := checked.MulDivNonNegative(milli, int64(r), ratioNanosPerUnit)
	return checked.SaturatingAddNonNegative(quotient, min(remainder, 1))
}
