package placement

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/kallot/kallot/internal/resources"
)

// A NodeDiagnoser is a [Reason.Detail] whose full text is costly or differs between nodes.
// [Refusal.Counts] has only its summary.
type NodeDiagnoser interface {
	fmt.Stringer
	// Summarize returns a short text that is the same for all nodes.
	Summarize() string
	// Diagnose explains the rejection of this node.
	Diagnose() Diagnosis
}

// A Diagnosis explains the rejection of one node by one rule.
type Diagnosis struct {
	// GroupKey is equal for nodes whose Text differs only in names and amounts.
	GroupKey string
	Text     string
	// Shortfall is near 0 if the pod almost fits, 1 if nothing that it needs is free, and
	// greater if it would not fit the idle node either.
	Shortfall float64
}

// A Cause is a group of nodes that reject a pod for the same reason.
type Cause struct {
	// Count has the first rule that rejects the nodes, with all its messages.
	Count
	// ClosestNode is the node of the group that lacks the least, and Detail describes what
	// it lacks. Detail may be empty.
	ClosestNode string `json:"closestNode"`
	Detail      string `json:"detail,omitempty"`

	closestNodeTotalShortfall float64 // of ClosestNode: the sum of 1 + Diagnosis.Shortfall over all rules that reject it
}

// String formats c on one line.
func (c Cause) String() string {
	nodes := c.ClosestNode
	if c.Nodes > 1 {
		nodes = fmt.Sprintf("%d nodes, such as %s", c.Nodes, c.ClosestNode)
	}
	text := nodes + ": " + strings.ReplaceAll(c.Message, "node(s) ", "")
	if c.Detail != "" {
		text += " (" + c.Detail + ")"
	}
	return text
}

// ListCauses groups the allowed nodes by the cause of their rejection. The nodes that come
// closest to fitting are first. It returns nil if the pod was rejected independently of nodes.
//
// The first call evaluates every rule on every node, in the state of the cluster at the time of
// the rejection. It is safe for concurrent use. The caller must not modify the result.
func (r *Refusal) ListCauses() []Cause {
	if r.diagnosis == nil {
		return nil
	}
	r.diagnosis.once.Do(r.diagnosis.computeAndStoreCauses)
	return r.diagnosis.causes
}

// A deferredDiagnosis has the input of ListCauses, until the result is requested.
type deferredDiagnosis struct {
	once               sync.Once
	cluster            *Cluster // a fork
	pod                *Pod
	allowedNodeIndexes []int
	causes             []Cause
}

func (d *deferredDiagnosis) computeAndStoreCauses() {
	c, a := d.cluster, new(Attempt)
	d.cluster = nil
	if c.prepareAttempt(context.Background(), d.pod, a) != nil {
		return // It succeeded for the original attempt, so only a rule with external state fails.
	}
	type causeKey struct {
		count    Count
		groupKey string
	}
	causeIndexByKey := map[causeKey]int{}
	for _, index := range d.allowedNodeIndexes {
		cause, groupKey := a.diagnoseNode(c.NodeAt(index))
		if cause.Code == "" {
			continue
		}
		key := causeKey{cause.Count, groupKey}
		causeIndex, isKnown := causeIndexByKey[key]
		if !isKnown {
			causeIndex = len(d.causes)
			causeIndexByKey[key] = causeIndex
			d.causes = append(d.causes, cause)
		}
		storedCause := &d.causes[causeIndex]
		cause.Nodes = storedCause.Nodes + 1
		if cause.closestNodeTotalShortfall < storedCause.closestNodeTotalShortfall {
			*storedCause = cause
		}
		storedCause.Nodes = cause.Nodes
	}
	slices.SortStableFunc(d.causes, func(x, y Cause) int {
		return cmp.Or(cmp.Compare(x.closestNodeTotalShortfall, y.closestNodeTotalShortfall), y.Nodes-x.Nodes)
	})
}

// diagnoseNode returns the Cause of node alone, without a node count. Its Code is empty if every
// filter accepts node.
func (a *Attempt) diagnoseNode(node *Node) (cause Cause, groupKey string) {
	firstRejectingRule, _ := a.Filter(node)
	for i := range a.steps {
		step := &a.steps[i]
		if step.Filter == nil {
			continue
		}
		reason := step.Filter(node)
		if !reason.Refused() {
			continue
		}
		diagnosis := a.diagnoseReason(reason, node)
		cause.closestNodeTotalShortfall += 1 + diagnosis.Shortfall
		if rule := a.Cluster.getRuleName(step.ruleIndex); rule == firstRejectingRule {
			var messages []string
			for _, count := range reason.toRejectionCountKeys(rule) {
				messages = append(messages, count.Message)
			}
			cause.Count = Count{Rule: rule, Code: reason.Code, Message: strings.Join(messages, ", ")}
			cause.ClosestNode, cause.Detail = node.name, diagnosis.Text
			groupKey = diagnosis.GroupKey
		}
	}
	return cause, groupKey
}

func (a *Attempt) diagnoseReason(reason Reason, node *Node) (diagnosis Diagnosis) {
	if diagnoser, ok := reason.Detail.(NodeDiagnoser); ok {
		return diagnoser.Diagnose()
	}
	// NodeResourcesFit has constant messages, so that its filter allocates nothing.
	var shortages []string
	for name, request := range a.Pod.Requests() {
		if free := max(node.Usage(name).Free(), 0); request > free && strings.Contains(reason.String(), "Insufficient "+string(name)) {
			formatAmount := func(amount int64) string {
				return new(resources.List{{Name: name, Amount: amount}}.ToResourceList()[name]).String()
			}
			shortages = append(shortages, fmt.Sprintf("%s: %s requested, %s free", name, formatAmount(request), formatAmount(free)))
			diagnosis.Shortfall = max(diagnosis.Shortfall, float64(request-free)/float64(request))
		}
	}
	diagnosis.Text = strings.Join(shortages, "; ")
	if len(shortages) == 0 {
		diagnosis.Shortfall = 1
	} else if reason.Unresolvable {
		diagnosis.Shortfall++
	}
	return diagnosis
}
