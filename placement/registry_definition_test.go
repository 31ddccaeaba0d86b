package placement_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/placement"
)

// newFilterDefinition returns a rule whose filter result on each node is filter's.
func newFilterDefinition(name string, filter func(*placement.Attempt, *placement.Node) placement.Reason, runsAfter ...string) placement.Definition {
	preparePod := func(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
		return placement.Steps{Key: ".", Filter: func(node *placement.Node) placement.Reason { return filter(a, node) }}, nil
	}
	return placement.Definition{Name: name, RunsAfter: runsAfter, New: func(placement.Setup) (placement.Rule, error) { return placement.RuleFunc(preparePod), nil }}
}

func TestRunsAfterOrdersRules(t *testing.T) {
	r, selection := newEmptyRegistry(), placement.Selection{Predicates: []string{"aa", "bb", "cc"}}
	require.NoError(t, r.RegisterRule(newFilterDefinition("aa", nil, "cc", "disabled")))
	require.NoError(t, r.RegisterRule(newFilterDefinition("bb", nil)))
	require.NoError(t, r.RegisterRule(newFilterDefinition("cc", nil)))
	profile, err := r.Compile(selection)
	require.NoError(t, err)
	require.Equal(t, []string{"bb", "cc", "aa"}, profile.Predicates())

	require.NoError(t, r.Replacing().RegisterRule(newFilterDefinition("cc", nil, "aa")))
	_, err = r.Compile(selection)
	require.ErrorContains(t, err, "cycle")
}

func TestInvalidDefinitions(t *testing.T) {
	_, err := placement.NewDependency[placement.Rule](placement.Setup{}, "Other")
	require.ErrorContains(t, err, `DependsOn does not list "Other"`)
	definition := newFilterDefinition("aa", nil)
	definition.Watches = []placement.WatchedResource{{Plural: "things"}}
	require.ErrorContains(t, newEmptyRegistry().RegisterRule(definition), "Watches[0]")
}

func TestUnknownNodePreventsPreemptionUnlessAnotherRuleRejectsIt(t *testing.T) {
	for _, rejectUnknownNode := range []bool{false, true} {
		r := newStandardRegistry()
		require.NoError(t, r.RegisterRule(newFilterDefinition("Limited", func(a *placement.Attempt, node *placement.Node) (reason placement.Reason) {
			if node.Name() == "unknown" {
				reason = a.NewSearchLimitReason(placement.Text("limit"))
			}
			return reason
		})))
		require.NoError(t, r.RegisterRule(newFilterDefinition("Later", func(_ *placement.Attempt, node *placement.Node) (reason placement.Reason) {
			if rejectUnknownNode && node.Name() == "unknown" {
				reason.Code = "Later"
			}
			return reason
		})))
		r.InsertPredicateKeyToAlgorithmProviderMap("Limited")
		r.InsertPredicateKeyToAlgorithmProviderMap("Later")
		s := newSimulatorWithRegistry(t, r, newNode("full", "cpu=1"), newNode("unknown", "cpu=1"), newPod("victim", "cpu=1", onNode("full")))
		pods := []*corev1.Pod{newPod("p", "cpu=1", withPriority(9))}
		require.Equal(t, !rejectUnknownNode, s.Place(t.Context(), pods, placement.Options{}).IsUnknown())
		outcome := s.Place(t.Context(), pods, placement.Options{Preempt: true})
		require.Equal(t, !rejectUnknownNode, outcome.IsUnknown())
		require.Equal(t, rejectUnknownNode, s.Cluster().Pod("victim") == nil)
	}
}
