package overcommit

import (
	"cmp"
	"fmt"
	"math/big"

	corev1 "k8s.io/api/core/v1"
)

// Load is a node agent's measurement of one resource. All amounts use the same unit.
type Load struct {
	// Resource is cpu or memory. It chooses the defaults below.
	Resource corev1.ResourceName
	// Allocatable is the capacity of the machine minus the kubelet's reservations.
	Allocatable int64
	// Pods are the pods on the node.
	Pods []PodLoad
	// TargetPercent is the target utilization of the node, from 1 to 99.
	// 0 means 60 for cpu and 80 for memory.
	TargetPercent int64
	// AssumedPercent is the minimum percentage of its request that a future pod is
	// expected to use, from 1 to 99. 0 means 40 for cpu and 80 for memory.
	AssumedPercent int64
}

// PodLoad is the request and the measurements of one pod.
type PodLoad struct {
	// Request is the pod's request.
	Request int64
	// Usage has its measurements, of which the largest counts: for cpu its usage
	// and its 1- and 5-minute load, for memory its resident set. A pod with none
	// is assumed to use its entire request.
	Usage []int64
}

// RealtimeRatio returns the ratio, limited to configured and then rounded to two decimals, at which
// the node would reach its target if future pods behaved like the present ones. It is what an agent
// reports.
//
// For the same requests, more usage never raises the ratio. A new pod can raise
// it, if it uses less of its request than is assumed.
func RealtimeRatio(load Load, configured Ratio) (Ratio, error) {
	targetUtilization, minUsageFractionOfRequest, err := load.getTargetAndAssumedFractions()
	if err != nil {
		return Ratio{}, err
	}
	requested, used, err := load.sumPodLoads()
	if err != nil {
		return Ratio{}, err
	}
	one := big.NewRat(1, 1)
	ratio := one
	if requested.Sign() > 0 && load.Allocatable > 0 {
		// (requested + (allocatable*targetUtilization - used)/usageFractionOfRequest) / allocatable
		allocatable := big.NewRat(load.Allocatable, 1)
		usageFractionOfRequest := clampRational(new(big.Rat).Quo(used, requested), minUsageFractionOfRequest, one)
		r := new(big.Rat).Mul(allocatable, targetUtilization)
		r.Sub(r, used).Quo(r, usageFractionOfRequest).Add(r, requested).Quo(r, allocatable)
		ratio = clampRational(r, one, big.NewRat(max(configured.numerator, 1), max(configured.denominator, 1)))
	}
	return ParseRatio(ratio.FloatString(2))
}

func (l *Load) getTargetAndAssumedFractions() (targetUtilization, minUsageFractionOfRequest *big.Rat, err error) {
	targetPercent, assumedPercent := l.TargetPercent, l.AssumedPercent
	switch l.Resource {
	case corev1.ResourceCPU:
		targetPercent, assumedPercent = cmp.Or(targetPercent, 60), cmp.Or(assumedPercent, 40)
	case corev1.ResourceMemory:
		targetPercent, assumedPercent = cmp.Or(targetPercent, 80), cmp.Or(assumedPercent, 80)
	default:
		return nil, nil, fmt.Errorf("load: Resource %q is neither cpu nor memory", l.Resource)
	}
	if min(targetPercent, assumedPercent) < 1 || max(targetPercent, assumedPercent) > 99 {
		return nil, nil, fmt.Errorf("load: TargetPercent %d and AssumedPercent %d must be from 1 to 99", targetPercent, assumedPercent)
	}
	return big.NewRat(targetPercent, 100), big.NewRat(assumedPercent, 100), nil
}

func (l *Load) sumPodLoads() (requested, used *big.Rat, err error) {
	if l.Allocatable < 0 {
		return nil, nil, fmt.Errorf("load: Allocatable %d must not be negative", l.Allocatable)
	}
	var requests, usages, term big.Int
	for i, pod := range l.Pods {
		minAmount, usage := pod.Request, pod.Request
		if len(pod.Usage) > 0 {
			usage = 0
		}
		for _, measured := range pod.Usage {
			minAmount, usage = min(minAmount, measured), max(usage, measured)
		}
		if minAmount < 0 {
			return nil, nil, fmt.Errorf("load: Pods[%d] has the negative amount %d", i, minAmount)
		}
		requests.Add(&requests, term.SetInt64(pod.Request))
		usages.Add(&usages, term.SetInt64(usage))
	}
	return new(big.Rat).SetInt(&requests), new(big.Rat).SetInt(&usages), nil
}

func clampRational(value, low, high *big.Rat) *big.Rat {
	switch {
	case value.Cmp(low) < 0:
		return low
	case value.Cmp(high) > 0:
		return high
	}
	return value
}
