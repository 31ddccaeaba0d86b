package allocator

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/keys"
)

// Explanation describes why claims do not fit on one node. Its fields are stable; the
// wording of String may change.
type Explanation struct {
	Node string `json:"node"`
	// Fits is set if there is nothing to explain.
	Fits bool `json:"fits"`
	// Requests has an entry for each request, or for each of its alternatives.
	Requests []RequestReport `json:"requests,omitempty"`
	// Conflict is empty if a pool is the only cause.
	Conflict Conflict `json:"conflict,omitzero"`
	// Pools has the node's pools that cannot be used.
	Pools []PoolReport `json:"pools,omitempty"`
}

// RequestReport counts the devices of a node by the filter that rejects them for one
// request. A device counts against the first filter that it fails, in the order of the
// fields, so the counts add up to Seen.
type RequestReport struct {
	RequestName
	// Alternative is the entry of firstAvailable, if the request has any.
	Alternative string `json:"alternative,omitempty"`
	DeviceClass string `json:"deviceClass"`
	// Needs is the requested device count or, for mode All, the number of devices that match.
	Needs int  `json:"needs"`
	All   bool `json:"all,omitempty"`

	// Seen is the number of devices that the node can access.
	Seen       int              `json:"seen"`
	NotInClass int              `json:"notInClass,omitempty"`
	Selectors  []SelectorReport `json:"selectors,omitempty"`
	// TooSmall devices could not grant the capacity request even if unused.
	TooSmall int `json:"tooSmall,omitempty"`
	// Unsupported devices need one of FeaturesOff.
	Unsupported int `json:"unsupported,omitempty"`
	Tainted     int `json:"tainted,omitempty"`
	InUse       int `json:"inUse,omitempty"`
	// NoCounters devices overlap, or are incompatible with, devices in use.
	NoCounters int `json:"noCounters,omitempty"`
	// NoCapacity devices have too little capacity left.
	NoCapacity int `json:"noCapacity,omitempty"`
	// Left is the number of devices that pass every filter.
	Left int `json:"left"`

	// FeaturesOff has feature gates that are off, or that the node does not declare.
	FeaturesOff []string `json:"featuresOff,omitempty"`
	// Holders has the allocated claims, sorted, that have the InUse and NoCapacity
	// devices, or consume the counter sets of the NoCounters ones or an overcommitted
	// counter set of their pool.
	Holders []types.NamespacedName `json:"holders,omitempty"`
}

// RequestName names a request among the claims of a pod.
type RequestName struct {
	// Claim is namespace/name, or "#" and its index if it has no name.
	Claim   string `json:"claim"`
	Request string `json:"request"`
}

// SelectorReport counts the devices that one of a request's selectors rejects
// or fails on.
type SelectorReport struct {
	Expression string `json:"expression"`
	// Refused is the number of rejected devices.
	Refused int `json:"refused"`
}

// Conflict is a set of requests and constraints that cannot be satisfied together
// on the node, but could without any one of them.
type Conflict struct {
	Requests    []RequestName      `json:"requests,omitempty"`
	Constraints []ConstraintReport `json:"constraints,omitempty"`
	// EvenIfIdle is set if the conflict would remain with every claim released.
	EvenIfIdle bool `json:"evenIfIdle,omitempty"`
	// Rough reports that the conflict is approximate, because a search reached its
	// limit. It is infeasible but may not be minimal, and EvenIfIdle may be missing.
	Rough bool `json:"rough,omitempty"`
}

// ConstraintReport describes a constraint of a Conflict.
type ConstraintReport struct {
	Claim string `json:"claim"`
	// Index is the constraint's index in the claim.
	Index     int    `json:"index"`
	Attribute string `json:"attribute"`
	Distinct  bool   `json:"distinct,omitempty"`
	// Offers has the candidate values for each conflicting request under the constraint.
	Offers []Offer `json:"offers,omitempty"`
}

// Offer lists the candidate values of an attribute: those of the devices that
// remain for a request.
type Offer struct {
	Request string `json:"request"`
	// Values is in the order in which devices are tried.
	Values []ValueCount `json:"values,omitempty"`
}

// ValueCount is a number of devices that have a value.
type ValueCount struct {
	Value   string `json:"value"`
	Devices int    `json:"devices"`
}

// PoolProblem is why a pool cannot be used.
type PoolProblem string

// The problems of a pool.
const (
	// PoolIncomplete means that the driver has not published all its slices.
	PoolIncomplete PoolProblem = "Incomplete"
	// PoolInvalid means that its slices contradict each other.
	PoolInvalid PoolProblem = "Invalid"
	// PoolNeedsFeature means that slices are ignored because a feature is off.
	PoolNeedsFeature PoolProblem = "NeedsFeature"
)

// PoolReport describes a pool that cannot be used.
type PoolReport struct {
	Driver  string      `json:"driver"`
	Pool    string      `json:"pool"`
	Problem PoolProblem `json:"problem"`
	// Detail describes what is missing or invalid, or is the name of the feature gate.
	Detail string `json:"detail"`
}

// Summary is the explanations of many nodes, grouped by reason.
type Summary struct {
	// Fits has the nodes on which the claims fit.
	Fits []string `json:"fits,omitempty"`
	// Groups has the nodes on which they do not, the largest group first.
	Groups []Group `json:"groups,omitempty"`
	// Failures has the nodes for which the result is unknown.
	Failures []Failure `json:"failures,omitempty"`
}

// Failure is the text of an error that concerns one node.
type Failure struct {
	Node  string `json:"node"`
	Error string `json:"error"`
	// SearchLimitReached is set if the error is [ErrSearchLimit], so the claims may fit.
	SearchLimitReached bool `json:"searchLimit,omitempty"`
}

// Group lists nodes with the same conflict and pool problems, and with the same last
// rejecting filter for each conflicting request that lacks devices.
type Group struct {
	Nodes []string `json:"nodes"`
	// Example is the explanation for the first of them with the least [Explanation.ComputeShortfall].
	Example *Explanation `json:"example"`
}

// Summarize groups explanations of the same claims. It skips nil ones.
func Summarize(explanations []*Explanation) Summary {
	var summary Summary
	groupIndexes := map[string]int{}
	for _, e := range explanations {
		switch {
		case e == nil:
		case e.Fits:
			summary.Fits = append(summary.Fits, e.Node)
		default:
			groupingKey := e.getGroupingKey()
			if _, known := groupIndexes[groupingKey]; !known {
				groupIndexes[groupingKey] = len(summary.Groups)
				summary.Groups = append(summary.Groups, Group{Example: e})
			}
			group := &summary.Groups[groupIndexes[groupingKey]]
			group.Nodes = append(group.Nodes, e.Node)
			if e.ComputeShortfall() < group.Example.ComputeShortfall() {
				group.Example = e
			}
		}
	}
	slices.SortStableFunc(summary.Groups, func(a, b Group) int { return cmp.Compare(len(b.Nodes), len(a.Nodes)) })
	return summary
}

// getGroupingKey returns the explanation without the details that differ between similar nodes.
func (e *Explanation) getGroupingKey() string {
	reports := e.getConflictingReports()
	key := keys.New().AppendBools(e.Conflict.EvenIfIdle).AppendInts(int64(len(reports)), int64(len(e.Conflict.Constraints)))
	for _, r := range reports {
		rejection := r.getLastRejection()
		key = key.AppendStrings(r.Claim, r.Request, r.Alternative, rejection.filterDescription, rejection.filterArgument)
	}
	for _, c := range e.Conflict.Constraints {
		key = key.AppendStrings(c.Claim).AppendInts(int64(c.Index))
	}
	for _, p := range e.Pools {
		key = key.AppendStrings(p.Driver, string(p.Problem))
		if p.Problem == PoolNeedsFeature {
			key = key.AppendStrings(p.Detail)
		}
	}
	return key.String()
}

func (e *Explanation) getConflictingReports() (reports []*RequestReport) {
	for i := range e.Requests {
		if slices.Contains(e.Conflict.Requests, e.Requests[i].RequestName) {
			reports = append(reports, &e.Requests[i])
		}
	}
	return reports
}

func (r *RequestReport) lacksDevices() bool { return r.Left < max(r.Needs, 1) }

// hasDevicesBlockedByClaims reports whether other claims make devices unavailable to the request.
func (r *RequestReport) hasDevicesBlockedByClaims() bool {
	return r.InUse+r.NoCounters+r.NoCapacity > 0
}

// getLastRejection returns the last filter that rejected devices for a request that lacks them.
func (r *RequestReport) getLastRejection() rejectionCount {
	if rejections := r.appendRejections(make([]rejectionCount, 0, 4)); r.lacksDevices() && len(rejections) > 0 {
		return rejections[len(rejections)-1]
	}
	return rejectionCount{}
}
