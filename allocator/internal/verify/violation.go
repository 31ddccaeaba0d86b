package verify

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
)

// The values of Violation.Rule. Package allocator documents each.
const (
	RuleRequest       = "Request"
	RuleCount         = "Count"
	RuleFeature       = "Feature"
	RuleDevice        = "Device"
	RulePool          = "Pool"
	RuleSelector      = "Selector"
	RuleTaint         = "Taint"
	RuleInUse         = "InUse"
	RuleCapacity      = "Capacity"
	RuleCounter       = "Counter"
	RuleCompatibility = "Compatibility"
	RuleConstraint    = "Constraint"
	RuleNodeSelector  = "NodeSelector"
	RuleConfig        = "Config"
	RuleCopiedField   = "CopiedField"
)

// A Violation has the fields of allocator.Violation.
type Violation struct {
	Rule, Claim, Request, Device, Detail string
}

// Error returns the rule, the location and the detail.
func (v *Violation) Error() string {
	text := "allocation violates rule " + v.Rule
	for _, field := range [][2]string{{"claim", v.Claim}, {"request", v.Request}, {"device", v.Device}} {
		if field[1] != "" {
			text += fmt.Sprintf(", %s %q", field[0], field[1])
		}
	}
	return text + ": " + v.Detail
}

func newClaimViolation(claim *resourceapi.ResourceClaim, rule, format string, args ...any) *Violation {
	return &Violation{Rule: rule, Claim: claim.Namespace + "/" + claim.Name, Detail: fmt.Sprintf(format, args...)}
}

func (r *resolvedRequest) newViolation(rule, format string, args ...any) *Violation {
	violation := newClaimViolation(r.claim, rule, format, args...)
	violation.Request = r.qualifiedName
	return violation
}

func (a deviceAssignment) newViolation(rule, format string, args ...any) error {
	violation := a.request.newViolation(rule, format, args...)
	violation.Device = a.device.id.String()
	return violation
}

// wrapError adds the claim and request to an error about invalid input.
func (r *resolvedRequest) wrapError(err error) error {
	return fmt.Errorf("claim %s/%s, request %s: %w", r.claim.Namespace, r.claim.Name, r.qualifiedName, err)
}

// wrapError adds the claim, request and device to an error about invalid input.
func (a deviceAssignment) wrapError(err error) error {
	return a.request.wrapError(fmt.Errorf("device %s: %w", a.device.id, err))
}
