package main

import (
	"cmp"
	"context"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
)

// Most of the time for one claim on one node is spent on CPU cache misses for the node's pools. So
// a batch of claims is evaluated on one chunk of nodes, whose pools stay cached, before the next.
const (
	maxClaimsPerBatch = 16
	nodesPerChunk     = 256
)

// A claimSummary is the result of Inventory.ExplainNodes for one claim.
type claimSummary struct {
	allocator.Summary
	err error
}

// summarizeClaimBatch evaluates each of claims separately on all nodes.
func (x claimExplainer) summarizeClaimBatch(ctx context.Context, claims []*resourceapi.ResourceClaim) []claimSummary {
	summaries, prepared := make([]claimSummary, len(claims)), make([]*allocator.Prepared, len(claims))
	for i := range claims {
		prepared[i], summaries[i].err = x.inventory.Prepare(claims[i : i+1])
	}
	chunkSummariesByClaim := make([][]allocator.Summary, len(claims))
	for nodes := range slices.Chunk(x.nodes, nodesPerChunk) {
		for i := range claims {
			if summaries[i].err == nil {
				var summary allocator.Summary
				summary, summaries[i].err = x.inventory.ExplainNodes(ctx, nodes, prepared[i])
				chunkSummariesByClaim[i] = append(chunkSummariesByClaim[i], summary)
			}
		}
	}
	for i := range summaries {
		if summaries[i].err == nil {
			summaries[i].Summary = x.mergeSummaries(chunkSummariesByClaim[i])
		}
	}
	return summaries
}

// mergeSummaries returns the summary of x.nodes, given those of its consecutive chunks.
func (x claimExplainer) mergeSummaries(chunkSummaries []allocator.Summary) allocator.Summary {
	var examples []*allocator.Explanation
	nodesByExampleNode, feasibleNodeCount := map[string][]string{}, 0
	for _, summary := range chunkSummaries {
		feasibleNodeCount += len(summary.Fits)
		for _, group := range summary.Groups {
			examples = append(examples, group.Example)
			nodesByExampleNode[group.Example.Node] = group.Nodes
		}
	}
	// Groups of different chunks have the same reason if their examples do.
	merged := allocator.Summarize(examples)
	for i, group := range merged.Groups {
		var nodeLists [][]string
		for _, exampleNode := range group.Nodes {
			nodeLists = append(nodeLists, nodesByExampleNode[exampleNode])
		}
		merged.Groups[i].Nodes = slices.Concat(nodeLists...)
	}
	slices.SortFunc(merged.Groups, func(a, b allocator.Group) int {
		return cmp.Or(cmp.Compare(len(b.Nodes), len(a.Nodes)), cmp.Compare(x.nodeIndexesByName[a.Nodes[0]], x.nodeIndexesByName[b.Nodes[0]]))
	})
	merged.Fits = slices.Grow(merged.Fits, feasibleNodeCount)
	for _, summary := range chunkSummaries {
		merged.Fits = append(merged.Fits, summary.Fits...)
		merged.Failures = append(merged.Failures, summary.Failures...)
	}
	return merged
}
