package allocator

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/celmemo"
	"github.com/kallot/kallot/internal/dracompat"
)

// A claimPlan is a list of claims, validated and flattened. It is independent of
// any node, and a search never changes it.
type claimPlan struct {
	claims      []*resourceapi.ResourceClaim
	requests    []plannedRequest // of all claims, in order
	options     []requestOption  // of all requests, in order
	constraints []plannedConstraint
	accessors   []attributeAccessor

	hasAdminAccess, hasModeAll, hasTolerations bool
}

type plannedRequest struct {
	claimIndex                       int
	name                             string
	firstOptionIndex, endOptionIndex int // the range of its options
}

// A requestOption is one way to satisfy a request: its exactly field, or one
// entry of its firstAvailable list.
type requestOption struct {
	index                     int // in claimPlan.options
	requestIndex, claimIndex  int
	isModeAll, hasAdminAccess bool
	deviceCount               int // unless isModeAll; at most one more than a claim can have
	// selectors has those of the class and then the option's own.
	selectors         []*celmemo.Program
	constraints       []constraintRef
	capacity          capacityRequirement
	tolerations       []resourceapi.DeviceToleration
	class             *resourceapi.DeviceClass
	sourceClassSet    *classSet // where class was found, if in an Inventory
	derivedAttributes []resourceapi.DeviceDerivedAttribute
	// fullName is "request", or "request/alternative" for an entry of firstAvailable.
	fullName, alternativeName string
	isAlternative             bool
}

// A capacityRequirement is the decoded capacity field of an option.
type capacityRequirement struct {
	// equivalenceID is equal for equal requirements, and 0 if requests is empty and
	// consumesNothing is not set.
	equivalenceID uint64
	requests      []capacityRequest // sorted by specName
	// consumesNothing is set for admin access, from Kubernetes 1.38.
	consumesNothing bool
}

type capacityRequest struct {
	specName   resourceapi.QualifiedName
	parsedName dracompat.CapacityName // without the driver's domain, if specName has none
	quantity   resource.Quantity
}

type plannedConstraint struct {
	claimIndex, indexInClaim int // indexInClaim is in the claim's spec.devices.constraints
	isDistinct               bool
}

// A constraintRef applies a constraint to the devices of an option.
type constraintRef struct{ constraintIndex, accessorIndex int }

// An attributeAccessor reads the value that a constraint compares.
type attributeAccessor struct {
	attribute  resourceapi.FullyQualifiedName
	parsedName dracompat.AttributeName // attribute, decoded
	// attributeID is equal only for equal attributes. A claimPlanner sets it.
	attributeID    uint64
	derivedProgram *celmemo.Program // if the request computes the attribute
	// canonicalAccessorIndex is the index of the first accessor of attribute. Values are comparable
	// only if it is equal.
	canonicalAccessorIndex int
}

func makeAttributeAccessor(attribute resourceapi.FullyQualifiedName) attributeAccessor {
	return attributeAccessor{attribute: attribute, parsedName: dracompat.ParseAttributeName(attribute)}
}

// getDerivedProgramID returns the ID of a.derivedProgram, or 0.
func (a *attributeAccessor) getDerivedProgramID() uint64 {
	if a.derivedProgram == nil {
		return 0
	}
	return a.derivedProgram.ID
}

// findAccessorIndex returns the index of the accessor through which the constraint at
// constraintIndex applies to o, if it does.
func (o *requestOption) findAccessorIndex(constraintIndex int) (accessorIndex int, applies bool) {
	for _, ref := range o.constraints {
		if ref.constraintIndex == constraintIndex {
			return ref.accessorIndex, true
		}
	}
	return 0, false
}

// isOptionOrRequestListed reports whether names has o or its request.
func (p *claimPlan) isOptionOrRequestListed(names []string, o *requestOption) bool {
	for _, name := range names {
		if isSameName(name, p.requests[o.requestIndex].name) || o.isAlternative && isSameName(name, o.fullName) {
			return true
		}
	}
	return false
}

// isSameName is a == b. Request names mostly differ in their first or last byte, and
// testing those avoids a call.
func isSameName(a, b string) bool {
	return len(a) == len(b) && (a == "" || a[0] == b[0] && a[len(a)-1] == b[len(b)-1] && a == b)
}

func (p *claimPlan) isFirstRequestOfClaim(requestIndex int) bool {
	return requestIndex == 0 || p.requests[requestIndex-1].claimIndex != p.requests[requestIndex].claimIndex
}

// rejectsDriver reports whether every option's first selector is known to be false
// for all devices of driver. The search then need not read that driver's pools,
// except for allocationMode All, which fails on any unusable pool.
func (p *claimPlan) rejectsDriver(driver dracompat.Name) bool {
	for i := range p.options {
		o := &p.options[i]
		if o.isModeAll || len(o.selectors) == 0 {
			return false
		}
		if matches, decided := o.selectors[0].EvaluateByDriverOnly(dracompat.FormatName(driver)); matches || !decided {
			return false
		}
	}
	return true
}

func (p *claimPlan) formatClaim(claimIndex int) string {
	return formatClaimName(p.claims[claimIndex].Namespace, p.claims[claimIndex].Name, claimIndex)
}

// formatClaimName returns namespace/name, or "#" and index for a claim without a name.
func formatClaimName(namespace, name string, index int) string {
	switch {
	case name == "":
		return fmt.Sprintf("#%d", index)
	case namespace == "":
		return name
	}
	return namespace + "/" + name
}

// wrapOptionError adds the names of o and its claim to err.
func (p *claimPlan) wrapOptionError(o *requestOption, err error) error {
	return fmt.Errorf("claim %s, request %s: %w", p.formatClaim(o.claimIndex), o.fullName, err)
}
