package rules

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
)

// numaRule selects NUMA zones and exclusive CPUs.
type numaRule struct {
	ledger          *numa.Ledger
	deviceShareRule placement.Dependency[*deviceShareRule]
}

var _ placement.LazyRule = (*numaRule)(nil)

func newNUMARule(setup placement.Setup) (placement.Rule, error) {
	var args config.NodeNUMAResourceArgs
	if err := setup.DecodeArgs(&args); err != nil {
		return nil, err
	}
	ledger, err := numa.NewLedger(args)
	deviceShare, dependencyErr := placement.NewDependency[*deviceShareRule](setup, deviceShareName)
	return &numaRule{ledger: ledger, deviceShareRule: deviceShare}, errors.Join(err, dependencyErr)
}

func (r *numaRule) Fork() placement.Rule { return &numaRule{r.ledger.Fork(), r.deviceShareRule} }

func (r *numaRule) IsActive() bool { return r.ledger.InUse() }

func (r *numaRule) Set(_ *placement.Cluster, obj runtime.Object) error {
	switch obj := obj.(type) {
	case *corev1.Node:
		return ignoreRecordedNodeError(r.ledger, obj.Name, r.ledger.SetNode(obj))
	case *numa.NodeResourceTopology:
		return ignoreRecordedNodeError(r.ledger, obj.Name, r.ledger.SetNodeResourceTopology(obj))
	case *corev1.Pod:
		return ignoreRecordedNodeError(r.ledger, obj.Spec.NodeName, r.ledger.SetPod(obj))
	}
	return nil
}

func (r *numaRule) Remove(_ *placement.Cluster, obj runtime.Object) {
	switch obj := obj.(type) {
	case *corev1.Node:
		r.ledger.RemoveNode(obj.Name)
	case *numa.NodeResourceTopology:
		r.ledger.RemoveTopology(obj.Name)
	case *corev1.Pod:
		r.ledger.RemovePod(obj.UID)
	}
}

func (r *numaRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	pod := a.Pod.Object
	if !r.IsActive() {
		if pod.Annotations[numa.AnnotationResourceSpec] != "" || pod.Annotations[numa.AnnotationTopologySpec] != "" {
			a.Flag("NUMA policy")
		}
		return placement.Steps{}, nil
	}
	prepared, err := r.ledger.Prepare(pod)
	if err != nil {
		return placement.Steps{}, err
	}
	z := placement.Shared[zoneAlignment](a)
	z.attempt = a
	z.ledger = r.ledger
	z.pod = prepared
	z.stepsCacheKey = prepared.Key()
	z.getNodeEquivalenceKey = func(node *placement.Node) string { return z.ledger.NodeEquivalenceKey(node.Name()) }
	devices, hasDeviceRule := r.deviceShareRule.Get(a.Cluster)
	if hasDeviceRule && devices.IsActive() {
		// The key must be the same for pods with and without devices.
		z.getNodeEquivalenceKey = func(node *placement.Node) string {
			return joinCacheKeys(z.ledger.NodeEquivalenceKey(node.Name()), devices.ledger.NodeEquivalenceKey(node.Name()))
		}
	}
	if hasDeviceRule && mayRequestDeviceShareResources(a.Pod) {
		z.stepsCacheKey, z.pruning = buildDeviceStepsKeyAndPruning(a, joinCacheKeys(z.stepsCacheKey, devices.buildCacheKey(a)))
		if placement.Shared[reservedDeviceExclusion](a).listReservedAmountsFunc != nil {
			z.getNodeEquivalenceKey = nil // the free devices depend on the reservations that the pod owns
		}
	}
	return placement.Steps{
		Key: z.stepsCacheKey, Pruning: z.pruning, NodeEquivalenceKey: z.getNodeEquivalenceKey, Costly: true,
		Filter: z.filterNode, Score: z.scoreNode, FilterAndScore: z.filterAndScoreNode, Slots: z.countSlots,
		FilterAll: func(nodeIndexes []int) []int { return z.filterNodes(a.Cluster, nodeIndexes) },
		Reserve:   z.reserveZones, Release: func() { z.ledger.Release(z.pod) },
		ExcludePlannedObjects: z.nomineeExclusion.excludePlanned,
	}, nil
}
