package quota

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
)

// ClaimID is the namespace and name of a claim.
type ClaimID = types.NamespacedName

// A Claim is a ResourceClaim in plain values. The caller computes its amounts, for
// example with [Ledger.ComputeCharge].
//
// An allocated claim is charged once, however many pods share it: to Group, else
// to the group of its first consumer, else to the group of its namespace. A
// pending claim is demand of the groups of the pods that reference it, unless
// they have scheduling gates.
type Claim struct {
	ID ClaimID
	// Group is the claim's label LabelName, or empty.
	Group string
	// Allocated reports that status.allocation is set.
	Allocated bool
	// Consumers are the UIDs in status.reservedFor, in order. For a pending claim
	// they are the pods that need it without naming it in their spec or status.
	Consumers []types.UID
	// Node is the node of an allocation that is local to one node, or empty.
	Node string
	// Charge is the exact charge of an allocated claim. For a pending claim it is
	// an upper bound for each key.
	Charge Charge
	// MinAmounts is a lower bound for each key of a pending claim. Admit tests it.
	MinAmounts Amounts
	// ReplacedExtendedResources are the requests of the first consumer that the claim was
	// generated for. In these keys, the claim is charged only the amount that
	// exceeds the pod's request, so that nothing counts twice.
	ReplacedExtendedResources []corev1.ResourceName
}

// A claimSpec is a validated Claim. It is immutable.
type claimSpec struct {
	id                           ClaimID
	groupLabelBucketKey, nodeKey cow.HashedKey // zero without Claim.Group and Claim.Node
	isAllocated                  bool
	consumers                    []types.UID
	amounts, minAmounts          amountList
	sharedDeviceAmounts          []sharedDeviceAmount
	replacedExtendedResources    []corev1.ResourceName
}

// A sharedDeviceAmount is one entry of Charge.OncePerSharedDevice.
type sharedDeviceAmount struct {
	deviceID string
	resourceAmount
}

func parseClaim(claim Claim) (*claimSpec, error) {
	if claim.ID.Name == "" {
		return nil, errors.New("claim: ID.Name must not be empty")
	}
	spec := &claimSpec{
		id: claim.ID, isAllocated: claim.Allocated,
		consumers: slices.Clone(claim.Consumers), replacedExtendedResources: slices.Clone(claim.ReplacedExtendedResources),
	}
	if claim.Group != "" {
		spec.groupLabelBucketKey = cow.NewHashedKey(labelBucketKeyPrefix + claim.Group)
	}
	if claim.Allocated && claim.Node != "" {
		spec.nodeKey = newNodeKey(claim.Node)
	}
	if err := spec.parseAmounts(claim); err != nil {
		return nil, fmt.Errorf("claim %q: %w", claim.ID, err)
	}
	return spec, nil
}

func (spec *claimSpec) parseAmounts(claim Claim) error {
	amounts, amountsErr := claim.Charge.Amounts.toList("Charge.Amounts")
	minAmounts, minErr := claim.MinAmounts.toList("MinAmounts")
	if err := cmp.Or(amountsErr, minErr); err != nil {
		return err
	}
	var deviceIDs []string
	if len(claim.Charge.OncePerSharedDevice) > 0 { // Sorting allocates, even for no keys.
		deviceIDs = slices.Sorted(maps.Keys(claim.Charge.OncePerSharedDevice))
	}
	for _, deviceID := range deviceIDs {
		deviceAmounts, err := claim.Charge.OncePerSharedDevice[deviceID].toList("Charge.OncePerSharedDevice[" + deviceID + "]")
		if err != nil {
			return err
		}
		if !claim.Allocated {
			amounts.addSaturating(deviceAmounts)
			continue
		}
		for _, amount := range deviceAmounts {
			spec.sharedDeviceAmounts = append(spec.sharedDeviceAmounts, sharedDeviceAmount{deviceID, amount})
		}
	}
	spec.amounts = amounts
	if claim.Allocated {
		return nil
	}
	for _, lowerBound := range minAmounts {
		if upperBound := amounts.get(lowerBound.name); lowerBound.value > upperBound {
			return fmt.Errorf("MinAmounts[%s] is %d, above the upper bound of %d in Charge", lowerBound.name, lowerBound.value, upperBound)
		}
	}
	spec.minAmounts = minAmounts
	return nil
}

// SetClaim adds or updates claim. The ledger stores its amounts, so the charge
// outlives the claim's pods and the slices of its devices; it ends with RemoveClaim
// or with a version that is not allocated. An allocated version replaces what
// [Ledger.TryReserve] assumed, and a pending one does not.
func (l *Ledger) SetClaim(claim Claim) error {
	spec, err := parseClaim(claim)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	record, _ := l.claims.Get(claim.ID)
	versions := claimVersions{observed: spec}
	if !spec.isAllocated {
		versions.assumed = record.assumed
	}
	l.setClaimVersions(claim.ID, versions)
	return nil
}

// RemoveClaim removes the claim id, including an assumed allocation.
func (l *Ledger) RemoveClaim(id ClaimID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setClaimVersions(id, claimVersions{})
}

// listPodClaimIDs returns the claims that pod names in its spec or status.
func listPodClaimIDs(pod *corev1.Pod) (ids []ClaimID) {
	addClaim := func(name *string) {
		if name != nil {
			ids = append(ids, ClaimID{Namespace: pod.Namespace, Name: *name})
		}
	}
	for _, claim := range pod.Spec.ResourceClaims {
		addClaim(claim.ResourceClaimName)
	}
	for _, status := range pod.Status.ResourceClaimStatuses {
		addClaim(status.ResourceClaimName)
	}
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		addClaim(&status.ResourceClaimName)
	}
	return ids
}
