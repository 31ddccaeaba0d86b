package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/parallel"
	"github.com/kallot/kallot/manifest"
)

func newExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain -f FILE...",
		Short: "Report where each device claim fits, or why it does not",
		Long: `Report on which nodes each unallocated ResourceClaim and each ResourceClaimTemplate
in the files can get its devices, or why it fits nowhere.

Each is tried on its own, while the allocated claims keep their devices. Without
Node objects, the nodes are those that the ResourceSlices name. An invalid claim,
such as one with a missing class, exits with 2 after the others are evaluated.`,
		Example: `  # Why are my claims pending?
  ` + formatKubectlGetCommand(affectsDeviceAllocation) + ` | kallot explain -f -

  # Where would this claim fit?
  kallot explain -f cluster/ -f claim.yaml

  # Why do the claims of one pod not fit? "kallot place --pod" checks the rest of the pod too.
  kallot explain -f cluster/ --pod train-0 --namespace team-a

  # The counts for each request, with another feature turned on.
  kallot explain -f cluster/ -f claim.yaml -o json --feature-gates DRAListTypeAttributes=true`,
	}
	selection := addPodSelectionFlags(cmd, "try the claims of this pending pod together", "try only the claims of this namespace")
	return configureManifestCommand(cmd, func(ctx context.Context, in commandInput) (commandReport, error) {
		return runExplain(ctx, in, selection)
	})
}

// A claimResult is the result for one claim, in the format of -o json.
type claimResult struct {
	Namespace       string              `json:"namespace"`
	Name            string              `json:"name"`
	FeasibleNodes   []string            `json:"nodes"`
	Reason          string              `json:"reason"`
	RejectionGroups []allocator.Group   `json:"groups,omitempty"`
	Failures        []allocator.Failure `json:"failures,omitempty"`
	// IsResultUnknown is true if FeasibleNodes is empty and the search reached its limit on some node.
	IsResultUnknown bool `json:"unknown,omitempty"`

	err error
}

func runExplain(ctx context.Context, in commandInput, selection *podSelectionFlags) (commandReport, error) {
	inventory, err := manifest.Inventory(in.features, in.objects)
	if err != nil {
		return commandReport{}, err
	}
	nodes, claims := manifest.Nodes(in.objects), manifest.PendingClaims(in.objects)
	claims = slices.DeleteFunc(claims, func(claim *resourceapi.ResourceClaim) bool { return !selection.includesNamespace(claim.Namespace) })
	switch {
	case selection.pod != "":
		return explainPodClaims(ctx, in, selection, inventory)
	case len(claims) == 0:
		in.printWarning("the input contains no unallocated claim or template" + selection.formatNamespaceSuffix())
	case len(nodes) == 0:
		in.printWarning("the input contains no Node, and no ResourceSlice that names one")
	}
	return buildExplainReport(explainClaimsInParallel(ctx, inventory, nodes, claims)), nil
}

func buildExplainReport(results []claimResult) commandReport {
	r := commandReport{header: []string{"CLAIM", "FITS ON"}, isSuccess: true, isResultUnknown: true}
	var errs []error
	for _, result := range results {
		errs = append(errs, result.err)
		if len(result.FeasibleNodes) == 0 {
			r.isSuccess = false
			r.isResultUnknown = r.isResultUnknown && result.IsResultUnknown
		}
		r.rows = append(r.rows, result.formatRow())
		r.footerLines = append(r.footerLines, result.formatRejectionReasons()...)
	}
	r.jsonDocument = map[string][]claimResult{"claims": results}
	r.inputErr = errors.Join(errs...)
	return r
}

// explainClaimsInParallel evaluates claims in parallel, and evaluates the nodes once for claims with
// equal specs.
func explainClaimsInParallel(ctx context.Context, inventory *allocator.Inventory, nodes []*corev1.Node, claims []*resourceapi.ResourceClaim) []claimResult {
	indexesBySpec := map[string][]int{}
	for i, claim := range claims {
		spec, _ := claim.Spec.Marshal() // no field of the spec can fail to marshal
		indexesBySpec[string(spec)] = append(indexesBySpec[string(spec)], i)
	}
	explainer := claimExplainer{inventory, nodes, map[string]int{}}
	for i, node := range nodes {
		explainer.nodeIndexesByName[node.Name] = i
	}
	// Several batches for each processor balance the load.
	batchSize := min(1+len(indexesBySpec)/(4*runtime.GOMAXPROCS(0)), maxClaimsPerBatch)
	batches := slices.Collect(slices.Chunk(slices.Collect(maps.Values(indexesBySpec)), batchSize))
	results := make([]claimResult, len(claims))
	parallel.ForEach(batches, func(claimIndexesBySpec [][]int) {
		var distinctClaims []*resourceapi.ResourceClaim
		for _, indexes := range claimIndexesBySpec {
			distinctClaims = append(distinctClaims, claims[indexes[0]])
		}
		for specIndex, summary := range explainer.summarizeClaimBatch(ctx, distinctClaims) {
			for position, i := range claimIndexesBySpec[specIndex] {
				if position > 0 {
					summary = explainer.summarizeClaimWithEqualSpec(ctx, claims[i], summary)
				}
				results[i] = newClaimResult(&claims[i].ObjectMeta, summary.Summary, summary.err)
			}
		}
	})
	return results
}

type claimExplainer struct {
	inventory         *allocator.Inventory
	nodes             []*corev1.Node
	nodeIndexesByName map[string]int
}

// summarizeClaimWithEqualSpec returns the summary of claim, given that of a claim with an equal
// spec. Examples and errors name the claim, so only those are recomputed.
func (x claimExplainer) summarizeClaimWithEqualSpec(ctx context.Context, claim *resourceapi.ResourceClaim, equalSpecSummary claimSummary) claimSummary {
	claims := []*resourceapi.ResourceClaim{claim}
	if equalSpecSummary.err != nil || len(equalSpecSummary.Failures) > 0 {
		return x.summarizeClaimBatch(ctx, claims)[0]
	}
	prepared, err := x.inventory.Prepare(claims)
	if err != nil {
		return claimSummary{err: err}
	}
	summary := allocator.Summary{Fits: equalSpecSummary.Fits, Groups: slices.Clone(equalSpecSummary.Groups)}
	for i, group := range summary.Groups {
		summary.Groups[i].Example, err = x.inventory.Explain(ctx, x.nodes[x.nodeIndexesByName[group.Example.Node]], prepared)
		if err != nil {
			return claimSummary{err: err}
		}
	}
	return claimSummary{Summary: summary}
}

// newClaimResult returns the result for a claim or a pod.
func newClaimResult(claimOrPodMeta *metav1.ObjectMeta, summary allocator.Summary, err error) claimResult {
	slices.SortStableFunc(summary.Groups, func(a, b allocator.Group) int {
		return cmp.Compare(a.Example.ComputeShortfall(), b.Example.ComputeShortfall())
	})
	result := claimResult{claimOrPodMeta.Namespace, claimOrPodMeta.Name, summary.Fits, "", summary.Groups, summary.Failures, false, err}
	if err != nil {
		result.FeasibleNodes, result.Reason = []string{}, err.Error()
	} else if len(result.FeasibleNodes) == 0 {
		result.FeasibleNodes, result.Reason = []string{}, summary.String()
		result.IsResultUnknown = slices.ContainsFunc(summary.Failures, func(failure allocator.Failure) bool { return failure.SearchLimitReached })
	}
	return result
}

// maxNodesPerTableRow limits the width of the table. The JSON output lists all nodes.
const maxNodesPerTableRow = 3

func (e claimResult) formatRow() []string {
	nodes := joinFirstItems(e.FeasibleNodes, maxNodesPerTableRow)
	switch {
	case e.err != nil:
		nodes = "(error)"
	case e.IsResultUnknown:
		nodes = "(unknown)"
	case len(e.FeasibleNodes) == 0:
		nodes = "no node"
	}
	return []string{e.Namespace + "/" + e.Name, nodes}
}

// formatRejectionReasons returns a heading, the rejection groups and the failures of a claim that
// has no feasible node.
func (e claimResult) formatRejectionReasons() []string {
	if len(e.FeasibleNodes) > 0 || len(e.RejectionGroups)+len(e.Failures) == 0 {
		return nil
	}
	conclusion := " does not fit"
	if e.IsResultUnknown {
		conclusion = " may fit: the search reached its limit"
	}
	headingLines := []string{"", e.Namespace + "/" + e.Name + conclusion}
	return slices.Concat(headingLines, formatIndentedList(e.RejectionGroups), formatIndentedList(e.Failures))
}
