package podclaims

import (
	"strings"

	resourceapi "k8s.io/api/resource/v1"
)

// FormatClaimNames returns the names of claims, separated by commas, for an error message.
func FormatClaimNames(claims []*resourceapi.ResourceClaim) string {
	names := make([]string, len(claims))
	for i, claim := range claims {
		names[i] = claim.Name
	}
	return strings.Join(names, ", ")
}
