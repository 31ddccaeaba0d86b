package numa

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/resources"
)

// ledgerOptions is the validated form of NodeNUMAResourceArgs. It is immutable.
type ledgerOptions struct {
	defaultBindPolicy          config.CPUBindPolicy
	defaultAllocateStrategy    config.NUMAAllocateStrategy
	nodeScoring, zoneScoring   config.ScoringStrategyType
	scoresZeroWithoutAlignment bool

	weightedResources []weightedResourceRequest // every Amount is 0
	nodeResourceIndex resources.NameIndex       // of the resources that are summed for whole nodes
}

func newLedgerOptions(args config.NodeNUMAResourceArgs) (*ledgerOptions, error) {
	args = *args.DeepCopy()
	args.Default()
	if err := args.Validate(); err != nil {
		return nil, err
	}
	o := &ledgerOptions{
		defaultBindPolicy: *args.DefaultCPUBindPolicy, defaultAllocateStrategy: config.NUMALeastAllocated, scoresZeroWithoutAlignment: args.AbstainWithoutAlignment,
		nodeScoring: args.ScoringStrategy.Type, zoneScoring: args.NUMAScoringStrategy.Type,
	}
	if o.zoneScoring == config.MostAllocated {
		o.defaultAllocateStrategy = config.NUMAMostAllocated
	}
	for _, r := range args.ScoringStrategy.Resources {
		req := findOrAddRequest(&o.weightedResources, r.Name)
		req.nodeWeight, req.nodeResourceID = r.Weight, o.nodeResourceIndex.GetOrAdd(r.Name)
	}
	for _, r := range args.NUMAScoringStrategy.Resources {
		findOrAddRequest(&o.weightedResources, r.Name).zoneWeight = r.Weight
	}
	return o, nil
}

// findOrAddRequest returns the element of requests with the given name, and
// appends one if there is none.
func findOrAddRequest(requests *[]weightedResourceRequest, name corev1.ResourceName) *weightedResourceRequest {
	i := slices.IndexFunc(*requests, func(req weightedResourceRequest) bool { return req.Name == name })
	if i < 0 {
		i, *requests = len(*requests), append(*requests, weightedResourceRequest{Entry: resources.Entry{Name: name}})
	}
	return &(*requests)[i]
}

func (o *ledgerOptions) toNodeResourceVector(list resources.List) resources.Vector {
	totals, _ := o.nodeResourceIndex.ToVector(list)
	return totals
}
