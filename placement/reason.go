package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Reason describes why a rule rejects a pod or a node. The zero Reason accepts.
type Reason struct {
	// Code is a stable name for the kind of rejection. It must not be empty in a rejection.
	Code string
	// Detail formats the message on demand. The text may change between releases. Nodes
	// are counted by message, so it should not contain a node's name or amounts, unless
	// it is a [NodeDiagnoser].
	Detail fmt.Stringer
	// Unresolvable is true if preemption cannot help.
	Unresolvable bool
	// Also is an additional reason of the same rule.
	Also *Reason
}

// Codes of the reasons that this package returns.
const (
	// CodeError means that a rule returned an error for the node.
	CodeError = "Error"
	// CodeRefused means that a predicate rejected the node without a reason.
	CodeRefused = "Refused"
	// CodeNotAllowed means that Options.Accept or Options.FirstFit excludes the node.
	CodeNotAllowed = "NotAllowed"
	// CodeNoNode means that no node is feasible. It is passed to Steps.Fail, and is also a code of
	// [Outcome.DrainBlocker].
	CodeNoNode = "NoNode"
	// CodeGroupFailed means that the pod's group was not placed.
	CodeGroupFailed = "GroupFailed"
	// CodeEvicted means that a later pod of the same run evicted the pod.
	CodeEvicted = "Evicted"
	// CodeLabelsPresence is the rejection by a Policy's labelsPresence.
	CodeLabelsPresence = "LabelsPresence"
	// CodeServiceAffinity is the rejection by a Policy's serviceAffinity.
	CodeServiceAffinity = "ServiceAffinity"
)

// Text is a constant Detail.
type Text string

func (t Text) String() string { return string(t) }

// Refused reports whether r is a rejection.
func (r Reason) Refused() bool { return r.Code != "" }

// String formats r and the reasons chained to it.
func (r Reason) String() string {
	if r.Also != nil {
		return r.formatDetail() + ", " + r.Also.String()
	}
	return r.formatDetail()
}

func (r Reason) formatDetail() string {
	if r.Detail == nil {
		return r.Code
	}
	return r.Detail.String()
}

func (r Reason) formatSummary() string {
	if diagnoser, ok := r.Detail.(NodeDiagnoser); ok {
		return diagnoser.Summarize()
	}
	return r.formatDetail()
}

// A Refusal is the rejection of a pod: it describes why the pod was not placed.
type Refusal struct {
	// Rule and Reason are set if the pod or its group was rejected independently of
	// nodes.
	Rule   string
	Reason Reason
	// Nodes is the node count of the cluster. Counts lists the nodes per reason, the
	// most frequent first. A node is counted for the first rule that rejects it, once
	// for each reason of that rule.
	Nodes  int
	Counts []Count

	diagnosis *deferredDiagnosis // nil if Reason is set
	// hasNodeDiagnoserSummaries is true if a message in Counts is the summary of a NodeDiagnoser.
	hasNodeDiagnoserSummaries bool
}

// A Count is the number of nodes that one rule rejected for one reason.
type Count struct {
	Rule    string `json:"rule"`
	Code    string `json:"code"`
	Message string `json:"message"`
	Nodes   int    `json:"nodes"`
}

// String is FormatCounts with, after the summary of a [NodeDiagnoser], the details of the node
// that comes closest. Those cost a call of [Refusal.ListCauses].
func (r *Refusal) String() string {
	if !r.hasNodeDiagnoserSummaries {
		return r.FormatCounts()
	}
	detailed, causes := *r, r.ListCauses()
	detailed.Counts = slices.Clone(r.Counts)
	for i := range detailed.Counts {
		count := &detailed.Counts[i]
		causeIndex := slices.IndexFunc(causes, func(c Cause) bool { return c.Rule == count.Rule && c.Message == count.Message })
		if causeIndex >= 0 && causes[causeIndex].Detail != "" {
			count.Message += " (on " + causes[causeIndex].ClosestNode + ", " + causes[causeIndex].Detail + ")"
		}
	}
	return detailed.FormatCounts()
}

// FormatCounts formats r on one line, with at most five counts.
func (r *Refusal) FormatCounts() string {
	const maxCounts = 5
	switch {
	case r.Reason.Refused():
		return r.Reason.String()
	case r.Nodes == 0:
		return "there are no nodes"
	}
	var parts []string
	for _, c := range r.Counts[:min(maxCounts, len(r.Counts))] {
		parts = append(parts, fmt.Sprintf("%d %s", c.Nodes, c.Message))
	}
	if omittedReasonCount := len(r.Counts) - maxCounts; omittedReasonCount > 0 {
		parts = append(parts, fmt.Sprintf("and %d more reasons", omittedReasonCount))
	}
	if r.IsUnknown() {
		return fmt.Sprintf("it is unknown whether any of %d nodes fits: %s", r.Nodes, strings.Join(parts, ", "))
	}
	return fmt.Sprintf("0/%d nodes fit: %s", r.Nodes, strings.Join(parts, ", "))
}

// rejectionCounts counts nodes by reason. Count.Nodes is 0 in its keys.
type rejectionCounts map[Count]int

func (t rejectionCounts) addCounts(countKeys []Count, nodeCount int) {
	for _, count := range countKeys {
		t[count] += nodeCount
	}
}

// toRejectionCountKeys formats r and the reasons chained to it as keys of rejectionCounts.
func (r Reason) toRejectionCountKeys(rule string) (countKeys []Count) {
	for r := &r; r != nil; r = r.Also {
		countKeys = append(countKeys, Count{Rule: rule, Code: r.Code, Message: r.formatSummary()})
	}
	return countKeys
}

func (t rejectionCounts) toSortedList() []Count {
	counts := make([]Count, 0, len(t))
	for count, nodeCount := range t {
		count.Nodes = nodeCount
		counts = append(counts, count)
	}
	slices.SortFunc(counts, func(a, b Count) int {
		return cmp.Or(b.Nodes-a.Nodes, cmp.Compare(a.Message, b.Message), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Code, b.Code))
	})
	return counts
}
