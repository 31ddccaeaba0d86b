package allocator

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/kallot/kallot/allocator/internal/verify"
)

// VerifyInput is the input of an allocation: the arguments of NewAllocator, and
// those of Allocate.
type VerifyInput struct {
	Features Features
	// State is the allocated state before the allocation.
	State   AllocatedState
	Classes DeviceClassLister
	Slices  []*resourceapi.ResourceSlice
	// CELCache may be nil, at the cost of compiling the expressions in each call.
	CELCache *cel.Cache
	Node     *corev1.Node
	Claims   []*resourceapi.ResourceClaim
}

// A Rule is an invariant of every valid allocation. Its value is stable: it is
// the name of its constant without the prefix "Rule".
type Rule string

// The rules that [Verify] checks.
const (
	// RuleRequest: each claim has one allocation, which satisfies each request by
	// exactly one subrequest and has no other results.
	RuleRequest Rule = verify.RuleRequest
	// RuleCount: a request gets count devices, or with allocationMode All every
	// matching device, and a claim gets at most 32.
	RuleCount Rule = verify.RuleCount
	// RuleFeature: nothing depends on a feature that is disabled, or that the node
	// does not declare.
	RuleFeature Rule = verify.RuleFeature
	// RuleDevice: each device is published, and is available on the node.
	RuleDevice Rule = verify.RuleDevice
	// RulePool: each device's pool is complete and valid. With allocationMode All,
	// every pool of the node is.
	RulePool Rule = verify.RulePool
	// RuleSelector: each device matches the selectors of its class and request.
	RuleSelector Rule = verify.RuleSelector
	// RuleTaint: each request tolerates the taints of its devices.
	RuleTaint Rule = verify.RuleTaint
	// RuleInUse: no device is allocated twice, except as shares or for admin access.
	RuleInUse Rule = verify.RuleInUse
	// RuleCapacity: each share is the request as rounded by the requestPolicy, and
	// no capacity is overcommitted.
	RuleCapacity Rule = verify.RuleCapacity
	// RuleCounter: each counter amount satisfies the consumptionPolicy, valueFrom
	// amounts are recorded in consumedCounters, and no counter is overcommitted in
	// a pool from which counters are consumed. Admin access consumes none.
	RuleCounter Rule = verify.RuleCounter
	// RuleCompatibility: the devices on a counter set share a compatibility
	// group, or none of them has one.
	RuleCompatibility Rule = verify.RuleCompatibility
	// RuleConstraint: matchAttribute and distinctAttribute constraints are satisfied.
	RuleConstraint Rule = verify.RuleConstraint
	// RuleNodeSelector: the allocation's node selector matches the node, and no
	// node on which one of its devices is unavailable.
	RuleNodeSelector Rule = verify.RuleNodeSelector
	// RuleConfig: each request gets its class's configuration, then its claim's.
	RuleConfig Rule = verify.RuleConfig
	// RuleCopiedField: a result repeats the admin access and tolerations of its
	// request, and the binding conditions and skipped operations of its device.
	RuleCopiedField Rule = verify.RuleCopiedField
)

// A Violation is the error for an allocation that violates a [Rule].
type Violation struct {
	Rule Rule
	// Claim (namespace/name), Request and Device (driver/pool/name) locate the
	// violation. Each is empty if the violation is not specific to one.
	Claim, Request, Device string
	// Detail is a human-readable description, whose wording may change.
	Detail string
}

// Error returns the rule, the location and the detail.
func (v *Violation) Error() string {
	return (&verify.Violation{Rule: string(v.Rule), Claim: v.Claim, Request: v.Request, Device: v.Device, Detail: v.Detail}).Error()
}

// Verify checks that results, one for each of in.Claims, is a valid allocation
// on in.Node. The results may come from any allocator: they need not be the ones
// that kube-scheduler would select. Verify shares no code with the search.
//
// It returns nil, or a [*Violation] for the first violated rule that it finds, or
// another error if the input is invalid, as when a class is missing or a selector
// fails. It modifies nothing and is safe for concurrent use. It is meant for tests
// and audits: each call reads all slices once per pool of the node.
func Verify(ctx context.Context, in VerifyInput, results []resourceapi.AllocationResult) error {
	err := verify.CheckAllocation(ctx, verify.Input{
		Features: in.Features, State: in.State, Classes: in.Classes, Slices: in.Slices,
		CELCache: in.CELCache, Node: in.Node, Claims: in.Claims,
	}, results)
	if v, ok := errors.AsType[*verify.Violation](err); ok {
		return &Violation{Rule: Rule(v.Rule), Claim: v.Claim, Request: v.Request, Device: v.Device, Detail: v.Detail}
	}
	return err
}
