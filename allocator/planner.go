package allocator

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/celmemo"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/scratch"
)

// classGetter is the part of DeviceClassLister that a plan needs.
type classGetter interface {
	Get(name string) (*resourceapi.DeviceClass, error)
}

// A claimPlanner builds plans. Callers may edit claims between calls, so it reads
// them again each time. When a plan is rebuilt in place, it reuses the programs
// and decoded names that have not changed.
type claimPlanner struct {
	memo              *celmemo.Memo
	plan              *claimPlan
	features          Features
	classes           classGetter
	capacityKeyBuffer []byte
}

// buildPlan fills plan from claims. After an error, plan has the valid options
// before the first invalid one.
func (p *claimPlanner) buildPlan(plan *claimPlan, features Features, claims []*resourceapi.ResourceClaim, classes classGetter) error {
	p.plan = plan
	p.features = features
	p.classes = classes
	plan.claims = append(plan.claims[:0], claims...)
	plan.requests = plan.requests[:0]
	plan.options = plan.options[:0]
	plan.constraints = plan.constraints[:0]
	plan.accessors = plan.accessors[:0]
	plan.hasAdminAccess = false
	plan.hasModeAll = false
	plan.hasTolerations = false
	err := p.addClaims(claims)
	p.classes = nil
	return err
}

func (p *claimPlanner) addClaims(claims []*resourceapi.ResourceClaim) error {
	for i, claim := range claims {
		if claim == nil {
			return fmt.Errorf("claims[%d] is nil", i)
		}
		if err := p.addClaim(i, &claim.Spec.Devices); err != nil {
			return fmt.Errorf("claim %s, %w", p.plan.formatClaim(i), err)
		}
	}
	return nil
}

func (p *claimPlanner) addClaim(claimIndex int, api *resourceapi.DeviceClaim) error {
	plan := p.plan
	firstClaimOptionIndex := len(plan.options)
	for i := range api.Requests {
		request := &api.Requests[i]
		start := len(plan.options)
		err := p.addRequestOptions(claimIndex, request)
		if len(plan.options) > start {
			plan.requests = append(plan.requests, plannedRequest{claimIndex, request.Name, start, len(plan.options)})
		}
		if err != nil {
			return fmt.Errorf("request %s: %w", request.Name, err)
		}
	}
	for i := range api.Constraints {
		constraint := &api.Constraints[i]
		attribute, distinct := cmp.Or(constraint.MatchAttribute, constraint.DistinctAttribute), constraint.MatchAttribute == nil
		switch {
		case attribute == nil:
			return fmt.Errorf("constraints[%d]: neither matchAttribute nor distinctAttribute is set", i)
		case distinct && dracompat.DistinctAttributeNeedsConsumableCapacity && !p.features.ConsumableCapacity:
			return fmt.Errorf("constraints[%d]: %w", i, newFeatureOffError("distinctAttribute", gateConsumableCapacity))
		}
		for j := firstClaimOptionIndex; j < len(plan.options); j++ {
			if o := &plan.options[j]; len(constraint.Requests) == 0 || plan.isOptionOrRequestListed(constraint.Requests, o) {
				o.constraints = append(o.constraints, constraintRef{len(plan.constraints), p.findOrAddAccessor(o, *attribute)})
			}
		}
		plan.constraints = append(plan.constraints, plannedConstraint{claimIndex, i, distinct})
	}
	return nil
}

func (p *claimPlanner) addRequestOptions(claimIndex int, api *resourceapi.DeviceRequest) error {
	switch {
	case len(api.FirstAvailable) > 0 && !p.features.PrioritizedList:
		return newFeatureOffError("firstAvailable", "DRAPrioritizedList")
	case !p.features.ConsumableCapacity && hasCapacityField(api):
		return newFeatureOffError("capacity", gateConsumableCapacity)
	case len(api.FirstAvailable) > 0:
		for i := range api.FirstAvailable {
			sub := &api.FirstAvailable[i]
			o, err := p.addOption(claimIndex, &resourceapi.ExactDeviceRequest{
				DeviceClassName: sub.DeviceClassName, Selectors: sub.Selectors, AllocationMode: sub.AllocationMode, Count: sub.Count,
				Tolerations: sub.Tolerations, Capacity: sub.Capacity, DerivedAttributes: sub.DerivedAttributes,
			})
			if err != nil {
				return fmt.Errorf("firstAvailable[%d]: %w", i, err)
			}
			o.isAlternative = true
			o.alternativeName = sub.Name
			if !isJoinedPath(o.fullName, api.Name, sub.Name) {
				o.fullName = api.Name + "/" + sub.Name
			}
		}
	case api.Exactly == nil:
		return errors.New("neither exactly nor firstAvailable is set")
	default:
		o, err := p.addOption(claimIndex, api.Exactly)
		if err != nil {
			return err
		}
		o.isAlternative = false
		o.alternativeName = ""
		o.fullName = api.Name
	}
	return nil
}

func hasCapacityField(api *resourceapi.DeviceRequest) bool {
	return api.Exactly != nil && api.Exactly.Capacity != nil ||
		slices.ContainsFunc(api.FirstAvailable, func(sub resourceapi.DeviceSubRequest) bool { return sub.Capacity != nil })
}

// isJoinedPath reports whether path is parent/child, without allocating.
func isJoinedPath(path, parent, child string) bool {
	return len(path) == len(parent)+1+len(child) && strings.HasPrefix(path, parent) && path[len(parent)] == '/' && strings.HasSuffix(path, child)
}

func newFeatureOffError(field, gate string) error {
	return fmt.Errorf("%s needs the feature %s, which is off", field, gate)
}

func (p *claimPlanner) validateOption(api *resourceapi.ExactDeviceRequest) error {
	switch {
	case len(api.DerivedAttributes) > 0 && !p.features.DerivedAttributes:
		return newFeatureOffError("derivedAttributes", "DRADerivedAttributes")
	case api.AdminAccess != nil && !p.features.AdminAccess:
		return newFeatureOffError("adminAccess", "DRAAdminAccess")
	case api.DeviceClassName == "":
		return errors.New("deviceClassName is empty")
	case p.classes == nil:
		return errors.New("the device class lister is nil")
	case api.AllocationMode == resourceapi.DeviceAllocationModeAll:
	case api.AllocationMode != resourceapi.DeviceAllocationModeExactCount:
		return fmt.Errorf("allocationMode %q is neither ExactCount nor All", api.AllocationMode)
	case api.Count < 0:
		return fmt.Errorf("count %d is negative", api.Count)
	}
	return nil
}

func (p *claimPlanner) addOption(claimIndex int, api *resourceapi.ExactDeviceRequest) (*requestOption, error) {
	if err := p.validateOption(api); err != nil {
		return nil, err
	}
	plan := p.plan
	o := scratch.AppendReusedElement(&plan.options)
	if err := p.setClassAndSelectors(o, api); err != nil {
		plan.options = plan.options[:len(plan.options)-1]
		return nil, err
	}
	o.index = len(plan.options) - 1
	o.requestIndex = len(plan.requests)
	o.claimIndex = claimIndex
	o.isModeAll = api.AllocationMode == resourceapi.DeviceAllocationModeAll
	o.hasAdminAccess = ptr.Deref(api.AdminAccess, false)
	o.deviceCount = int(min(api.Count, resourceapi.AllocationResultsMaxSize+1))
	o.tolerations = api.Tolerations
	o.derivedAttributes = api.DerivedAttributes
	o.constraints = o.constraints[:0]
	p.updateCapacityRequirement(&o.capacity, api.Capacity, o.hasAdminAccess && dracompat.AdminAccessConsumesNothing)
	plan.hasAdminAccess = plan.hasAdminAccess || o.hasAdminAccess
	plan.hasModeAll = plan.hasModeAll || o.isModeAll
	plan.hasTolerations = plan.hasTolerations || len(o.tolerations) > 0
	return o, nil
}

func (p *claimPlanner) setClassAndSelectors(o *requestOption, api *resourceapi.ExactDeviceRequest) error {
	o.selectors = o.selectors[:0]
	err := p.setClass(o, api.DeviceClassName)
	if err == nil {
		err = p.addSelectors(o, o.class.Spec.Selectors)
	}
	if err != nil {
		return fmt.Errorf("device class %s: %w", api.DeviceClassName, err)
	}
	return p.addSelectors(o, api.Selectors)
}

func (p *claimPlanner) setClass(o *requestOption, name string) error {
	// An Inventory's classSet is immutable, but a lister's result may change.
	source, _ := p.classes.(*classSet)
	if source != nil && source == o.sourceClassSet && o.class != nil && o.class.Name == name {
		return nil
	}
	class, err := p.classes.Get(name)
	if err == nil && class == nil {
		err = errNoSuchClass
	}
	o.class = class
	o.sourceClassSet = source
	return err
}

func (p *claimPlanner) addSelectors(o *requestOption, selectors []resourceapi.DeviceSelector) error {
	for i, selector := range selectors {
		if selector.CEL == nil {
			return fmt.Errorf("selectors[%d]: cel is not set", i)
		}
		if program := scratch.AppendReusedElement(&o.selectors); *program == nil || (*program).Source != selector.CEL.Expression {
			*program = p.memo.GetOrCreateProgram(celmemo.SelectorSource, selector.CEL.Expression)
		}
	}
	return nil
}

// updateCapacityRequirement updates requirement, which has the previous plan's contents, from api.
func (p *claimPlanner) updateCapacityRequirement(requirement *capacityRequirement, api *resourceapi.CapacityRequirements, consumesNothing bool) {
	var requests map[resourceapi.QualifiedName]resource.Quantity
	if api != nil {
		requests = api.Requests
	}
	if requirement.consumesNothing == consumesNothing && requirement.hasSameRequests(requests) {
		return
	}
	*requirement = capacityRequirement{requests: requirement.requests[:0], consumesNothing: consumesNothing}
	if len(requests) == 0 && !consumesNothing {
		return
	}
	p.capacityKeyBuffer = strconv.AppendBool(p.capacityKeyBuffer[:0], consumesNothing)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		quantity := requests[name].DeepCopy()
		requirement.requests = append(requirement.requests, capacityRequest{name, dracompat.ParseCapacityName(name), quantity})
		p.capacityKeyBuffer = strconv.AppendQuote(p.capacityKeyBuffer, string(name))
		p.capacityKeyBuffer = append(append(celmemo.AppendQuantity(p.capacityKeyBuffer, quantity), quantity.Format...), 0)
	}
	requirement.equivalenceID = p.memo.GetOrCreateProgram(celmemo.InternedTextSource, string(p.capacityKeyBuffer)).ID
}

// hasSameRequests reports whether r was decoded from requests. It returns false for a
// quantity that does not fit in 64 bits, which a caller could change in place.
func (r *capacityRequirement) hasSameRequests(requests map[resourceapi.QualifiedName]resource.Quantity) bool {
	if len(r.requests) != len(requests) {
		return false
	}
	for i := range r.requests {
		if quantity, ok := requests[r.requests[i].specName]; !ok || quantity != r.requests[i].quantity {
			return false
		}
	}
	return true
}

// findOrAddAccessor returns the index of the accessor through which o reads attribute.
func (p *claimPlanner) findOrAddAccessor(o *requestOption, attribute resourceapi.FullyQualifiedName) int {
	plan := p.plan
	var derived *celmemo.Program
	for i := range o.derivedAttributes {
		if o.derivedAttributes[i].Name == attribute {
			derived = p.memo.GetOrCreateProgram(celmemo.DerivedAttributeSource, o.derivedAttributes[i].Expression)
		}
	}
	canonicalAccessorIndex := len(plan.accessors)
	for i := range plan.accessors {
		if other := &plan.accessors[i]; other.attribute == attribute {
			if other.derivedProgram == derived {
				return i
			}
			canonicalAccessorIndex = other.canonicalAccessorIndex
		}
	}
	accessor := scratch.AppendReusedElement(&plan.accessors)
	if accessor.attribute != attribute || attribute == "" {
		*accessor = makeAttributeAccessor(attribute)
		accessor.attributeID = p.memo.GetOrCreateProgram(celmemo.InternedTextSource, "attribute "+string(attribute)).ID
	}
	accessor.derivedProgram = derived
	accessor.canonicalAccessorIndex = canonicalAccessorIndex
	return len(plan.accessors) - 1
}
