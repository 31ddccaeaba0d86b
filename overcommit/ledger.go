package overcommit

import (
	"errors"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/int128"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/overcommit/agent"
)

// Ledger is a cache of the configs, nodes, agent reports and pods of a cluster.
// Only the kinds that the caller's queries read need to be added. A method that
// returns an error leaves the state unchanged.
type Ledger struct {
	options ledgerOptions
	mu      sync.RWMutex
	ledgerState
}

type ledgerState struct {
	owner         *cow.Owner
	configsByName cow.Map[string, *compiledConfig]
	poolsByName   cow.Map[string, nodePool]
	nodesByName   cow.Map[string, nodeState]
	pods          cow.Map[types.UID, podCPURequest]
}

// nodePool contains the configs and nodes of one value of LabelPool.
type nodePool struct {
	configs []*compiledConfig // in order of precedence; shared with forks, so copy before writing
	nodes   cow.Map[string, struct{}]
}

// nodeState combines the Node, the agent report and the pods of one node name. Any of
// them may be missing.
type nodeState struct {
	info   nodeInfo
	report agentReport
	// The cpu of the node's pods in millicores. requestedSharedMilliCPU is their total minus requestedPinnedMilliCPU.
	requestedPinnedMilliCPU, requestedSharedMilliCPU int128.Int
}

// nodeInfo is a decoded Node.
type nodeInfo struct {
	poolLabelValue                        string
	unscaledUnreservedAllocatableMilliCPU int64 // allocatable, unscaled, minus node.koordinator.sh/reservation
	ratios                                Ratios
}

// agentReport is a decoded CustomNodeResource.
type agentReport struct {
	exists                                    bool
	hasStaticCPUPolicy, hasStaticMemoryPolicy bool
	pinnedMilliCPU                            int64 // millicores; 0 without hasStaticCPUPolicy
	realtimeRatioTexts                        [scaledResourceCount]*string
}

// NewLedger returns an empty ledger.
func NewLedger(args Args) (*Ledger, error) {
	options, err := newLedgerOptions(args)
	if err != nil {
		return nil, err
	}
	return &Ledger{options: options, ledgerState: ledgerState{owner: cow.NewOwner()}}, nil
}

// Fork returns an independent copy, in constant time.
func (l *Ledger) Fork() *Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	child := l.ledgerState
	l.owner, child.owner = cow.NewOwner(), cow.NewOwner()
	return &Ledger{options: l.options, ledgerState: child}
}

// SetConfig adds or replaces a config, if it is valid.
func (l *Ledger) SetConfig(config *NodeOvercommitConfig) error {
	if config.Name == "" {
		return errors.New("NodeOvercommitConfig: metadata.name is required")
	}
	p, err := l.options.compileConfig(config)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.removeConfigLocked(p.name)
	l.configsByName.Set(l.owner, p.name, p)
	l.editPool(p.poolLabelValue, func(pool *nodePool) {
		i, _ := slices.BinarySearchFunc(pool.configs, p, compareByPrecedence)
		pool.configs = slices.Insert(slices.Clip(pool.configs), i, p)
	})
	return nil
}

// RemoveConfig deletes a config.
func (l *Ledger) RemoveConfig(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.removeConfigLocked(name)
}

func (l *Ledger) removeConfigLocked(name string) {
	if old, ok := l.configsByName.Get(name); ok {
		l.configsByName.Delete(l.owner, name)
		l.editPool(old.poolLabelValue, func(pool *nodePool) {
			pool.configs = slices.DeleteFunc(slices.Clone(pool.configs), func(p *compiledConfig) bool { return p == old })
		})
	}
}

// SetNode records the pool of a node, its unscaled cpu and its EffectiveRatios.
// A malformed ratio counts as 1.
func (l *Ledger) SetNode(object *corev1.Node) error {
	if object.Name == "" {
		return errors.New("node: metadata.name is required")
	}
	original, err := getUnscaledAmount(object, cpuIndex, allocatableIndex)
	if err != nil {
		return err
	}
	ratios, _ := EffectiveRatios(object)
	reservation, _ := resources.ParseNodeReservation(object.Annotations) // an invalid one must not stop the scaling of the node
	milliCPU := max(original.amount-reservation.GetAllocatableReduction(corev1.ResourceCPU), 0)
	l.setNodeInfo(object.Name, nodeInfo{object.Labels[LabelPool], milliCPU, ratios})
	return nil
}

// RemoveNode deletes a node. Its report and its pods are removed separately.
func (l *Ledger) RemoveNode(name string) { l.setNodeInfo(name, nodeInfo{}) }

func (l *Ledger) setNodeInfo(name string, info nodeInfo) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.editNode(name, func(n *nodeState) {
		if n.info.poolLabelValue != info.poolLabelValue {
			l.editPool(n.info.poolLabelValue, func(p *nodePool) { p.nodes.Delete(l.owner, name) })
			l.editPool(info.poolLabelValue, func(p *nodePool) { p.nodes.Set(l.owner, name, struct{}{}) })
		}
		n.info = info
	})
}

// SetReport records the kubelet policies, pinned CPUs and real-time ratios that
// the agent of a node reports. A malformed number of CPUs counts as 0.
func (l *Ledger) SetReport(object *agent.CustomNodeResource) error {
	if object.Name == "" {
		return errors.New("CustomNodeResource: metadata.name is required")
	}
	r := agentReport{
		exists:                true,
		hasStaticCPUPolicy:    object.Annotations[agent.AnnotationCPUManager] == "static",
		hasStaticMemoryPolicy: object.Annotations[agent.AnnotationMemoryManager] == "Static",
	}
	if cpuCount, err := strconv.ParseInt(object.Annotations[agent.AnnotationGuaranteedCPUs], 10, 64); err == nil && cpuCount > 0 && r.hasStaticCPUPolicy {
		r.pinnedMilliCPU, _ = checked.MulNonNegative(cpuCount, 1000)
	}
	for i := range annotationKeysByResource {
		if text, ok := object.Annotations[annotationKeysByResource[i].agentReportRatioAnnotation]; ok {
			r.realtimeRatioTexts[i] = &text
		}
	}
	l.storeReport(object.Name, r)
	return nil
}

// RemoveReport deletes the report of a node, including the kubelet's policies.
func (l *Ledger) RemoveReport(name string) { l.storeReport(name, agentReport{}) }

func (l *Ledger) storeReport(name string, r agentReport) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.editNode(name, func(n *nodeState) { n.report = r })
}

// editNode applies change to the named node. It creates a missing node, and deletes
// one that becomes empty.
func (l *Ledger) editNode(name string, change func(*nodeState)) {
	n := l.nodesByName.EditOrAdd(l.owner, name)
	change(n)
	if *n == (nodeState{}) {
		l.nodesByName.Delete(l.owner, name)
	}
}

// editPool is editNode for the pool whose LabelPool is poolLabelValue. It ignores an empty value.
func (l *Ledger) editPool(poolLabelValue string, change func(*nodePool)) {
	if poolLabelValue == "" {
		return
	}
	p := l.poolsByName.EditOrAdd(l.owner, poolLabelValue)
	change(p)
	if len(p.configs) == 0 && p.nodes.Len() == 0 {
		l.poolsByName.Delete(l.owner, poolLabelValue)
	}
}
