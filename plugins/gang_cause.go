package plugins

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	fwk "k8s.io/kube-scheduler/framework"
)

const unschedulableExplanationKey fwk.StateKey = "kallot/explanation"

// maxCausesInGangRejectionMessage limits the distinct filter messages in the message of a gang.
const maxCausesInGangRejectionMessage = 3

type unschedulableExplanation string

func (e unschedulableExplanation) Clone() fwk.StateData { return e }

// RecordUnschedulableExplanation stores why the pod of a scheduling cycle does not fit, in more detail
// than the statuses of Filter. If the pod is a gang member, Coscheduling adds explanation
// to the messages of the other members. Call it from a PostFilter that runs earlier.
func RecordUnschedulableExplanation(state fwk.CycleState, explanation string) {
	if explanation != "" {
		state.Write(unschedulableExplanationKey, unschedulableExplanation(explanation))
	}
}

// inTreeFilterOrder lists the default profile's filters in the order in which they run. The
// framework does not expose that order.
var inTreeFilterOrder = []string{
	"NodeUnschedulable", "NodeName", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit", "VolumeRestrictions",
	"NodeVolumeLimits", "VolumeBinding", "VolumeZone", "PodTopologySpread", "InterPodAffinity", "NodeDeclaredFeatures",
}

// getFilterPosition returns a number that is higher for a filter that runs later. Unknown
// plugins, such as those for DRA, are between the in-tree plugins and the rules. A status
// without a plugin is that of a node which a PreFilter excluded.
func (s *Set) getFilterPosition(pluginName string) int {
	if r := s.findRule(pluginName); r != nil {
		return len(inTreeFilterOrder) + 1 + r.index
	}
	if position := slices.Index(inTreeFilterOrder, pluginName); position >= 0 || pluginName == "" {
		return position
	}
	return len(inTreeFilterOrder)
}

// describeClosestFitRejections returns why the pod does not fit the nodes that passed the most
// filters, and among those failed the fewest checks of the filter that rejected them.
func (s *Set) describeClosestFitRejections(state fwk.CycleState, nodes []fwk.NodeInfo, statuses fwk.NodeToStatusReader) string {
	nodeCountByMessage := map[string]int{}
	var closestFitStatus *fwk.Status
	for _, node := range nodes {
		status := statuses.Get(node.Node().Name)
		if status == nil {
			continue
		}
		if closestFitStatus == nil {
			closestFitStatus = status
		}
		switch cmp.Or(
			cmp.Compare(s.getFilterPosition(status.Plugin()), s.getFilterPosition(closestFitStatus.Plugin())),
			cmp.Compare(len(closestFitStatus.Reasons()), len(status.Reasons())),
		) {
		case 1:
			closestFitStatus = status
			clear(nodeCountByMessage)
			nodeCountByMessage[status.Message()]++
		case 0:
			nodeCountByMessage[status.Message()]++
		}
	}
	causes := slices.SortedFunc(maps.Keys(nodeCountByMessage), func(a, b string) int {
		return cmp.Or(nodeCountByMessage[b]-nodeCountByMessage[a], strings.Compare(a, b))
	})
	causes = causes[:min(len(causes), maxCausesInGangRejectionMessage)]
	for i, cause := range causes {
		causes[i] = fmt.Sprint(nodeCountByMessage[cause], " ", cause)
	}
	message := fmt.Sprintf("0/%d nodes fit; on those that came closest: %s", len(nodes), strings.Join(causes, ", "))
	if explanation, err := state.Read(unschedulableExplanationKey); err == nil {
		message += fmt.Sprintf("; %s", explanation)
	}
	return message
}
