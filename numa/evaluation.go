package numa

import (
	"cmp"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/numa/internal/zonesolver"
)

var evaluationPool = sync.Pool{New: func() any { return new(nodeEvaluation) }}

// nodeEvaluation evaluates one pod on one node. Filter, Score and Reserve all call
// evaluatePod, which reads only counters. Only Reserve picks individual CPUs.
type nodeEvaluation struct {
	options *ledgerOptions
	pod     *Prepared
	node    *nodeState

	cpuRequest    CPURequest // Count is 0 unless the pod binds CPUs on this node
	selectedZones Zones
	// hasSelectedZonesForWholePod is set if selectZonesForWholePod selected zones, and hasSelectedZonesByKubeletEmulation if it
	// did so by the kubelet's rule.
	hasSelectedZonesByKubeletEmulation, hasSelectedZonesForWholePod bool
	admission                                                       containerAdmissionSimulator

	solver              zonesolver.Solver
	demands             []Demand
	bindableCPUsByZone  [MaxZones]int64 // by zone: the CPUs that the pod could bind
	wholeCoreConstraint wholeCoreConstraint
}

func (l *Ledger) newEvaluation(p *Prepared, n *nodeState) *nodeEvaluation {
	e := evaluationPool.Get().(*nodeEvaluation)
	e.options = l.options
	e.pod = p
	e.node = n
	e.cpuRequest, e.selectedZones = CPURequest{}, Zones{}
	e.hasSelectedZonesByKubeletEmulation = false
	e.hasSelectedZonesForWholePod = false
	e.admission.hasResultForAllContainers = false
	return e
}

func (e *nodeEvaluation) returnToPool() {
	e.options = nil
	e.pod = nil
	e.node = nil
	evaluationPool.Put(e)
}

// evaluatePod sets e.cpuRequest and e.selectedZones. If optimizesScore is false, e.selectedZones is any
// feasible set, not the best scored one.
func (e *nodeEvaluation) evaluatePod(devices Provider, optimizesScore bool) Code {
	p, n := e.pod, e.node
	switch {
	case p.hasNoRequests:
		return Fits
	case n.hasError():
		return InvalidNode
	}
	policy := n.topologyPolicy
	if policy == "" && n.topology != nil {
		policy = n.topology.kubelet.TopologyPolicy
	}
	if p.topologySpec.Policy != "" && policy != "" && p.topologySpec.Policy != policy {
		return TopologyPolicyConflict
	}
	policy = cmp.Or(p.topologySpec.Policy, policy)
	if policy != "" && (n.topology == nil || !n.topology.hasReportedZones) {
		return NoZones
	}
	e.cpuRequest.Strategy = cmp.Or(p.topologySpec.Strategy, n.allocateStrategy, e.options.defaultAllocateStrategy)
	if code := e.resolveAndCheckCPURequest(); code != Fits {
		return code
	}
	if n.podWithUnknownAllocation != nil && (e.cpuRequest.Count > 0 || policy != "") {
		return InvalidNode
	}
	if n.cpuAmplificationRatio > 0 && p.milliCPU > 0 && checked.SaturatingAddNonNegative(n.amplifiedUsedMilliCPU, e.getAmplifiedMilliCPU()) > n.unreservedAllocatable.Get(resources.CPU) {
		return InsufficientAmplifiedCPU
	}
	if policy == "" {
		return Fits
	}
	return e.chooseZones(policy, devices, optimizesScore)
}

// resolveAndCheckCPURequest sets e.cpuRequest if the pod binds CPUs on this node, and
// checks it against the free CPUs of all zones together.
func (e *nodeEvaluation) resolveAndCheckCPURequest() Code {
	p, n := e.pod, e.node
	bind, required := p.bindPolicy, p.isBindPolicyRequired
	nodeBind := n.bindPolicy
	// The kubelet does not apply full-pcpus-only to a pod with pod-level resources.
	if n.topology != nil && n.topology.kubelet.FullPCPUsOnly && !p.hasPodLevelResources {
		nodeBind = config.CPUBindPolicyFullPCPUs
	}
	switch {
	case p.milliCPU == 0 || bind == "" && nodeBind == "":
		return Fits
	case p.milliCPU%milliPerCPU != 0:
		return FractionalCPU
	case nodeBind != "" && required && bind != nodeBind:
		return BindPolicyConflict
	case nodeBind != "":
		bind, required = nodeBind, true
	}
	c := &e.cpuRequest
	c.Count = int(p.milliCPU / milliPerCPU)
	c.Bind = bind
	c.Required = required
	c.Exclusive = p.resourceSpec.ExclusivePolicy
	if code := n.topology.checkBindingSupport(c.Count, c.requiresWholeCores()); code != Fits {
		return code
	}
	if e.violatesFullPCPUsOnly() {
		return PartialCore
	}
	if c.countEligibleCPUs(n.freeCPUs) < c.Count || e.needsCoreSubsetSum() && !n.freeCoreSubsetSums.Has(c.Count) {
		return InsufficientCPUs
	}
	return Fits
}

// countEligibleCPUs returns how many of the free CPUs satisfy r's required bind policy.
func (r *CPURequest) countEligibleCPUs(free freeCPUCounts) int {
	switch {
	case r.requiresWholeCores():
		return free.wholeCoreCPUs
	case r.requiresOnePerCore():
		return free.coresWithFreeThread
	}
	return free.cpuCount
}

func (e *nodeEvaluation) needsCoreSubsetSum() bool {
	return e.cpuRequest.requiresWholeCores() && e.node.topology.uniformThreadsPerCore == 0
}

// getAmplifiedMilliCPU returns the pod's CPU request, amplified if the pod binds CPUs.
func (e *nodeEvaluation) getAmplifiedMilliCPU() int64 {
	if e.cpuRequest.Count > 0 {
		return e.node.cpuAmplificationRatio.amplifyMilliCPU(e.pod.milliCPU)
	}
	return e.pod.milliCPU
}

func (e *nodeEvaluation) getAmplifiedRequestAmount(req *weightedResourceRequest) int64 {
	if req.Name == corev1.ResourceCPU {
		return e.getAmplifiedMilliCPU()
	}
	return req.Amount
}

// hasPolicyAnnotationOrLabel reports whether the pod's annotation or the node's label sets
// a topology policy.
func (e *nodeEvaluation) hasPolicyAnnotationOrLabel() bool {
	return e.pod.topologySpec.Policy != "" || e.node.topologyPolicy != ""
}

func (e *nodeEvaluation) chooseZones(policy Policy, devices Provider, optimizesScore bool) Code {
	t := e.node.topology
	e.solver.LoadOffer(devices, t.zoneIDs)
	hasExplicitPolicy := e.hasPolicyAnnotationOrLabel()
	switch {
	case t.kubelet.TopologyPolicy != "" && e.hasKubeletHints():
		isStricterThanKubelet := policy.toSolverPolicy() > t.kubelet.TopologyPolicy.toSolverPolicy()
		if code := e.simulateKubelet(hasExplicitPolicy && !isStricterThanKubelet, devices, optimizesScore && !isStricterThanKubelet); code != Fits || !isStricterThanKubelet {
			return code
		}
		// The pod's or label's policy is stricter than the kubelet's, so it selects the
		// zones, and a node agent enforces them.
		e.selectedZones, e.admission.hasResultForAllContainers = Zones{}, false
		e.solver.LoadOffer(devices, t.zoneIDs)
	case !hasExplicitPolicy && (t.kubelet.Scope == ContainerScope || e.pod.hasPodLevelResources && e.cpuRequest.Count == 0):
		return Fits
	}
	return e.selectZonesForWholePod(policy, false, devices, optimizesScore)
}

func (e *nodeEvaluation) newSolverInput(policy Policy, emulatesKubelet bool, devices Provider) zonesolver.Input {
	n := e.node
	input := zonesolver.Input{
		ZoneCount: len(n.topology.zones), Policy: policy.toSolverPolicy(), EmulatesKubelet: emulatesKubelet, Devices: devices, BestEffortRequiresFit: true,
		Scoring: e.options.zoneScoring, PrefersWidest: e.cpuRequest.Strategy == config.NUMADistributeEvenly,
	}
	if e.pod.topologySpec.separatesSingleAndMultiZonePods() {
		input.MultiZoneOnly, input.SingleZoneOnly = n.multiZoneCPUSetZones, n.singleZoneCPUSetZones&^n.multiZoneCPUSetZones
	}
	return input
}

// selectZonesForWholePod selects zones for the whole pod. Call e.solver.LoadOffer first.
func (e *nodeEvaluation) selectZonesForWholePod(policy Policy, emulatesKubelet bool, devices Provider, optimizesScore bool) Code {
	input := e.newSolverInput(policy, emulatesKubelet, devices)
	if emulatesKubelet && e.pod.isPinnableByKubelet && e.node.topology.kubelet.HasStaticMemoryPolicy {
		input.MemoryGroupByZone = e.node.memoryGroupByZone
	}
	e.setPodDemands(&input)
	result := e.solver.Solve(&input, optimizesScore)
	if result.Status == zonesolver.Fits {
		e.selectedZones = Zones{result.Zones, e.node.topology.zoneIDs}
		e.hasSelectedZonesByKubeletEmulation = emulatesKubelet
		e.hasSelectedZonesForWholePod = true
	}
	return codeByStatus[result.Status]
}

// setPodDemands sets input.Demands to the pod's resources that the zones list. The
// demands share the slices of e.node, so no amounts are copied.
func (e *nodeEvaluation) setPodDemands(input *zonesolver.Input) {
	n, t := e.node, e.node.topology
	e.demands = e.demands[:0]
	for i := range e.pod.requests {
		req := &e.pod.requests[i]
		r := slices.Index(t.resourceNames, req.Name)
		if r < 0 {
			continue
		}
		d := Demand{Need: req.Amount, Free: n.amplifiedZoneFree[r], Capacity: n.amplifiedZoneCapacity[r], Weight: req.zoneWeight, Alignment: e.getAlignment(req)}
		if e.isExemptFromZoneLimits(req) {
			d.Need = 0
			zonesolver.SetScoreOnlyAmount(&d, req.Amount)
		}
		if input.EmulatesKubelet {
			d.Capacity = t.kubeletCapacityByResourceAndZone[r]
		}
		if req.Name == corev1.ResourceCPU {
			if input.EmulatesKubelet && e.isPinnedByKubelet() {
				e.demands = append(e.demands, Demand{Need: e.pod.kubeletPinnedMilliCPU, Free: n.freePinnableMilliCPUByZone, Capacity: t.kubeletCapacityByResourceAndZone[r]})
			}
			if e.cpuRequest.Count > 0 {
				// The CPU count is the constraint; the amplified millicores are only scored.
				d.Need = 0
				zonesolver.SetScoreOnlyAmount(&d, e.getAmplifiedMilliCPU())
				input.CPUConstraint = e.updateBindableCPUsAndGetCoreConstraint(n.amplifiedZoneFree[r])
				bindable := e.bindableCPUsByZone[:len(t.zones)]
				e.demands = append(e.demands, Demand{Need: int64(e.cpuRequest.Count), Free: bindable, Capacity: bindable, Alignment: AlignNever})
			}
		}
		e.demands = append(e.demands, d)
	}
	input.Demands = e.demands
}

// updateBindableCPUsAndGetCoreConstraint fills e.bindableCPUsByZone, limited by freeMilliCPUByZone unless that is nil.
// It returns the additional constraint for a machine whose cores differ in size,
// or nil.
func (e *nodeEvaluation) updateBindableCPUsAndGetCoreConstraint(freeMilliCPUByZone []int64) zonesolver.Constraint {
	n, granularity := e.node, e.getCPUGranularity()
	for z, free := range n.freeCPUsByZone {
		cpuCount := int64(e.cpuRequest.countEligibleCPUs(free))
		if freeMilliCPUByZone != nil && freeMilliCPUByZone[z] < cpuCount*milliPerCPU {
			cpuCount = freeMilliCPUByZone[z] / milliPerCPU / granularity * granularity
		}
		e.bindableCPUsByZone[z] = cpuCount
	}
	if !e.needsCoreSubsetSum() {
		return nil
	}
	e.wholeCoreConstraint.requestedCPUCount = e.cpuRequest.Count
	e.wholeCoreConstraint.freeCoreSubsetSumsByZone = n.freeCoreSubsetSumsByZone
	e.wholeCoreConstraint.maxCPUsByZone = e.bindableCPUsByZone[:]
	return &e.wholeCoreConstraint
}

// getCPUGranularity returns the number of which each zone's CPU count must be a multiple.
func (e *nodeEvaluation) getCPUGranularity() int64 {
	if e.cpuRequest.requiresWholeCores() {
		return int64(max(e.node.topology.uniformThreadsPerCore, 1))
	}
	return 1
}
