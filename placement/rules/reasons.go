package rules

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
)

// Codes of the standard rules' reasons.
const (
	CodeGated                = "Gated"
	CodeNodeName             = "NodeName"
	CodeCordoned             = "Cordoned"
	CodeTaint                = "Taint"
	CodeNodeAffinity         = "NodeAffinity"
	CodeEnforcedNodeAffinity = "EnforcedNodeAffinity"
	CodeUndeclaredFeature    = "UndeclaredFeature"
	CodeVolumeNodeAffinity   = "VolumeNodeAffinity"
	CodeHostPort             = "HostPort"
	CodeTooManyPods          = "TooManyPods"
	CodeInsufficient         = "Insufficient"
	CodePodAffinity          = "PodAffinity"
	CodePodAntiAffinity      = "PodAntiAffinity"
	CodeExistingAntiAffinity = "ExistingPodAntiAffinity"
	CodeSpreadLabel          = "SpreadLabel"
	CodeSpreadSkew           = "SpreadSkew"
	CodeClaimNotReady        = "ClaimNotReady"
	CodeClaimElsewhere       = "ClaimElsewhere"
	CodeClaimUnallocatable   = "ClaimUnallocatable"
	CodeResourceQuota        = "ResourceQuota"
)

// requireNoArgs returns an error if setup has any argument.
func requireNoArgs(setup placement.Setup) error { return setup.DecodeArgs(new(metav1.TypeMeta)) }

// newRejection returns a Reason that preemption may resolve.
func newRejection(code string, text placement.Text) placement.Reason {
	return placement.Reason{Code: code, Detail: text}
}

// newUnresolvableRejection returns a Reason that preemption cannot resolve.
func newUnresolvableRejection(code string, text placement.Text) placement.Reason {
	return placement.Reason{Code: code, Detail: text, Unresolvable: true}
}

// An algorithmRejectionReason is the Reason of one of the library's algorithms.
type algorithmRejectionReason interface {
	fmt.Stringer
	Refused() bool
	Unresolvable() bool
}

// convertReason converts an algorithm's reason and its code to a placement.Reason.
func convertReason[R algorithmRejectionReason, C fmt.Stringer](reason R, code C) placement.Reason {
	if !reason.Refused() {
		return placement.Reason{}
	}
	return placement.Reason{Code: code.String(), Detail: reason, Unresolvable: reason.Unresolvable()}
}

// ignoreRecordedNodeError returns nil instead of err if ledger has recorded an error for node.
// Filter then rejects that node, and the other nodes remain usable.
func ignoreRecordedNodeError(ledger interface{ Fault(node string) error }, node string, err error) error {
	if err != nil && ledger.Fault(node) != nil {
		return nil
	}
	return err
}

// joinCacheKeys returns the Steps.Key of results that depend on both a and b, or "" if
// either is "".
func joinCacheKeys(a, b string) string {
	if a == "" || b == "" {
		return ""
	}
	return keys.New().AppendStrings(a, b).String()
}
