package autoscale

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

// A packingModel is scale-up as bin packing. It omits the constraints that span nodes, so it is
// a relaxation. Requests are added up as vectors. Whether devices, host ports and anti-affinity
// allow a pod on a node is decided by the rules themselves, once for each combination of classes.
type packingModel struct {
	*shapeClassifier
	ctx          context.Context
	templateBins []*binType
	existingBins []*binType // the existing nodes on which some pod fits

	// podCostEstimateByShape has an estimate of the cost of one pod of each shape. No node of a template can
	// take pods whose total estimate exceeds its price.
	podCostEstimateByShape []float64
	// dualCostEstimateByShape has the same property, and comes from the linear program. It may be nil.
	dualCostEstimateByShape []float64
	// exactlySolvedPodCountByShape are shape counts whose provenOptimalCost an exhaustive search has proved.
	exactlySolvedPodCountByShape []int
	provenOptimalCost            float64

	filterCallCount             int
	hasInconclusiveFilterResult bool // a search limit was taken as a rejection
	statesWithCachedCluster     []*nodeState
}

// A binType is a template, or one existing node.
type binType struct {
	nodeName      string // in packingModel.cluster
	templateIndex int    // -1 for an existing node
	// price is positive for a template, so that the ratio of pod cost to price is defined.
	price                   float64
	maxNodeCount            int
	freeCapacityByDimension []int64 // by dimension
	// priceShareByDimension has the share of price for each dimension; see computePodCostEstimates.
	priceShareByDimension []float64

	initialState       *nodeState
	statesByPodClasses map[string]*nodeState
	maxPodCountByClass map[*filterEquivalenceClass]int
}

const unlimitedCapacity = math.MaxInt64

// A nodeState is a node with a multiset of pods whose class has interactsOnlyThroughRequests false.
type nodeState struct {
	bin    *binType
	parent *nodeState
	// interactingPodClasses has the class of each pod, in an order in which the rules accept them.
	interactingPodClasses []*filterEquivalenceClass
	// nextStateByClass has the state after one more pod of a class, or nil if it does not fit.
	nextStateByClass       map[*filterEquivalenceClass]*nodeState
	clusterWithAssumedPods *placement.Cluster // with those pods assumed; nil until it is needed
}

// maxCachedStateClusters limits the memory of the clusters that states cache.
const maxCachedStateClusters = 4096

func newPackingModel(p *scaleUpPlanner) (*packingModel, error) {
	cluster := p.cluster.Fork()
	var existingNames []string
	for node := range cluster.Nodes() {
		if !node.Object.Spec.Unschedulable {
			existingNames = append(existingNames, node.Name())
		}
	}
	lowestPrice := 1.0
	for i, template := range p.templates {
		if err := cluster.AddNodeFromTemplate(p.ctx, template.NodeTemplate, p.getNodeName(i, 0)); err != nil {
			return nil, fmt.Errorf("template %q: %w", template.Node.Name, err)
		}
		if template.Price > 0 {
			lowestPrice = min(lowestPrice, template.Price)
		}
	}
	m := &packingModel{shapeClassifier: newShapeClassifier(cluster, p.pods), ctx: p.ctx}
	for _, class := range m.classes {
		class.attemptOnInitialCluster = m.prepareNodeLocalFilterAttempt(cluster, class, 0)
	}
	for i, template := range p.templates {
		name := p.getNodeName(i, 0)
		bin := m.newBinType(name, rules.CountMaxDevicesByClass(cluster, name))
		bin.templateIndex = i
		bin.price = max(template.Price, lowestPrice*costTolerance*1e3)
		bin.maxNodeCount = math.MaxInt
		if template.MaxCount != nil {
			bin.maxNodeCount = *template.MaxCount
		}
		m.templateBins = append(m.templateBins, bin)
	}
	for _, name := range existingNames {
		bin := m.newBinType(name, nil)
		if slices.ContainsFunc(m.shapes, func(shape *podShape) bool { return m.fitsOnePodOfShape(bin, shape) }) {
			m.existingBins = append(m.existingBins, bin)
		}
	}
	m.computePodCostEstimates()
	return m, nil
}

// newBinType returns the bin of the named node, which is an existing node or that of a template.
// If maxDeviceCountByClass is nil, only filter calls limit the devices.
func (m *packingModel) newBinType(nodeName string, maxDeviceCountByClass map[string]int64) *binType {
	bin := &binType{nodeName: nodeName, templateIndex: -1, maxNodeCount: 1, freeCapacityByDimension: make([]int64, len(m.dimensions))}
	bin.initialState = &nodeState{bin: bin, clusterWithAssumedPods: m.cluster}
	node := m.cluster.Node(nodeName)
	for i, d := range m.dimensions {
		usage := node.Usage(d.resource)
		switch isExtended := strings.Contains(string(d.resource), "/"); {
		case d.deviceClass != "" && maxDeviceCountByClass != nil:
			bin.freeCapacityByDimension[i] = maxDeviceCountByClass[d.deviceClass]
		case d.deviceClass != "" || isExtended && (usage.Allocatable == 0 || m.hasNonAdditiveResourceRules): // Devices may supply it.
			bin.freeCapacityByDimension[i] = unlimitedCapacity
		default:
			bin.freeCapacityByDimension[i] = max(usage.Free(), 0)
		}
	}
	return bin
}

func fitsCapacity(shape *podShape, freeAmounts []int64) bool {
	for i, request := range shape.requestByDimension {
		if request > freeAmounts[i] {
			return false
		}
	}
	return true
}

// addSignedRequests adds sign times the requests of shape to freeAmounts.
func addSignedRequests(freeAmounts []int64, shape *podShape, sign int64) {
	for i, request := range shape.requestByDimension {
		freeAmounts[i] += sign * request
	}
}

// fitsOnePodOfShape reports whether one pod of shape fits bin.
func (m *packingModel) fitsOnePodOfShape(bin *binType, shape *podShape) bool {
	return fitsCapacity(shape, bin.freeCapacityByDimension) && m.getOrComputeStateWithAddedPod(bin.initialState, shape.class) != nil
}

// getOrComputeStateWithAddedPod returns state with one more pod of class, or nil if the rules reject that pod.
func (m *packingModel) getOrComputeStateWithAddedPod(state *nodeState, class *filterEquivalenceClass) *nodeState {
	source := state
	if class.interactsOnlyThroughRequests {
		source = state.bin.initialState
	}
	next, isKnown := source.nextStateByClass[class]
	if !isKnown {
		next = m.computeStateWithAddedPod(source, class)
		if source.nextStateByClass == nil {
			source.nextStateByClass = map[*filterEquivalenceClass]*nodeState{}
		}
		source.nextStateByClass[class] = next
	}
	if class.interactsOnlyThroughRequests && next != nil {
		return state
	}
	return next
}

func (m *packingModel) computeStateWithAddedPod(state *nodeState, class *filterEquivalenceClass) *nodeState {
	bin, classes := state.bin, append(slices.Clip(state.interactingPodClasses), class)
	var key keys.Key
	for _, member := range slices.SortedFunc(slices.Values(classes), func(a, b *filterEquivalenceClass) int { return a.index - b.index }) {
		key = key.AppendInts(int64(member.index))
	}
	if known := bin.statesByPodClasses[string(key)]; known != nil {
		return known
	}
	m.filterCallCount++
	attempt, cluster := class.attemptOnInitialCluster, m.getOrBuildStateCluster(state)
	if state != bin.initialState && attempt != nil {
		attempt = m.prepareNodeLocalFilterAttempt(cluster, class, state.countPods(class))
	}
	if attempt == nil {
		return nil
	}
	if _, rejection := attempt.Filter(cluster.Node(bin.nodeName)); rejection.Refused() {
		m.hasInconclusiveFilterResult = m.hasInconclusiveFilterResult || rejection.IsUnknown()
		return nil
	}
	if bin.statesByPodClasses == nil {
		bin.statesByPodClasses = map[string]*nodeState{}
	}
	bin.statesByPodClasses[string(key)] = &nodeState{bin: bin, parent: state, interactingPodClasses: classes}
	return bin.statesByPodClasses[string(key)]
}

func (s *nodeState) countPods(class *filterEquivalenceClass) (count int) {
	for _, member := range s.interactingPodClasses {
		if member == class {
			count++
		}
	}
	return count
}

// isNodeLocalRule is false for the rules whose result depends on pods on other nodes.
func isNodeLocalRule(name string) bool {
	return !isQuotaRule(name) && name != "Coscheduling" && name != "PodTopologySpread"
}

func isQuotaRule(name string) bool { return name == "ElasticQuota" || name == "ResourceQuota" }

// prepareNodeLocalFilterAttempt returns an attempt for class.pods[podIndexInClass]. It returns nil if
// there is no such pod, or it is invalid or not admitted.
func (m *packingModel) prepareNodeLocalFilterAttempt(cluster *placement.Cluster, class *filterEquivalenceClass, podIndexInClass int) *placement.Attempt {
	if podIndexInClass >= len(class.pods) {
		return nil
	}
	attempt, err := cluster.PrepareOnly(m.ctx, m.newPodForNodeLocalFilter(class.pods[podIndexInClass]), isNodeLocalRule)
	if err != nil {
		return nil
	}
	if _, rejection := attempt.Admit(); rejection.Refused() {
		return nil
	}
	return attempt
}

// getOrBuildStateCluster returns a cluster in which the pods of state are assumed on its node.
func (m *packingModel) getOrBuildStateCluster(state *nodeState) *placement.Cluster {
	if state.clusterWithAssumedPods != nil {
		return state.clusterWithAssumedPods
	}
	cluster, class := m.getOrBuildStateCluster(state.parent).Fork(), state.interactingPodClasses[len(state.interactingPodClasses)-1]
	if attempt := m.prepareNodeLocalFilterAttempt(cluster, class, state.parent.countPods(class)); attempt != nil {
		attempt.Reserve(cluster.Node(state.bin.nodeName)) // The filter has passed, and the simulation would correct a rejection.
	}
	if len(m.statesWithCachedCluster) == maxCachedStateClusters {
		for _, old := range m.statesWithCachedCluster {
			old.clusterWithAssumedPods = nil
		}
		m.statesWithCachedCluster = m.statesWithCachedCluster[:0]
	}
	state.clusterWithAssumedPods, m.statesWithCachedCluster = cluster, append(m.statesWithCachedCluster, state)
	return cluster
}

// getOrComputeMaxPodCountOfClass returns an upper bound on the pods of class on bin, which must accept one.
func (m *packingModel) getOrComputeMaxPodCountOfClass(bin *binType, class *filterEquivalenceClass) int {
	if class.interactsOnlyThroughRequests || len(class.pods) == 1 {
		return len(class.pods)
	}
	if bin.maxPodCountByClass == nil {
		bin.maxPodCountByClass = map[*filterEquivalenceClass]int{}
	}
	if bin.maxPodCountByClass[class] == 0 {
		count, _ := class.attemptOnInitialCluster.CountSlots(m.cluster.Node(bin.nodeName), len(class.pods))
		bin.maxPodCountByClass[class] = max(count, 1)
	}
	return bin.maxPodCountByClass[class]
}

// getNodeFraction returns the fraction of bin that a pod of shape uses in one dimension.
func (bin *binType) getNodeFraction(shape *podShape, dimension int) float64 {
	if shape.requestByDimension[dimension] == 0 || bin.freeCapacityByDimension[dimension] == unlimitedCapacity {
		return 0
	}
	return float64(shape.requestByDimension[dimension]) / float64(max(bin.freeCapacityByDimension[dimension], 1))
}
