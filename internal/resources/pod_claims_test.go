package resources

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestPodRequestsIncludeDRANodeResourcesFromStatus(t *testing.T) {
	// Each minor decodes its own status field, and ignores the other.
	const template = `{"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]}, "status": {
		"extraNodeAllocatableResources": [{"containerName": "", "requests": {"cpu": "AMOUNT"}}],
		"nodeAllocatableResourceClaimStatuses": [{"resourceClaimName": "cpus", "containers": ["main"], "mapping": [{"name": "cpu", "quantity": "AMOUNT"}]}]}}`
	getRequests := func(amount string) (List, error) {
		var pod corev1.Pod
		require.NoError(t, json.Unmarshal([]byte(strings.ReplaceAll(template, "AMOUNT", amount)), &pod))
		return GetPodRequests(&pod)
	}
	expected, err := NewList(corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("5")})
	require.NoError(t, err)
	actual, err := getRequests("4")
	require.NoError(t, err)
	assert.Equal(t, expected, actual)

	_, err = getRequests("-4")
	require.Error(t, err)
	assert.Regexp(t, `status\.(extraNodeAllocatableResources|nodeAllocatableResourceClaimStatuses).*cpu`, err.Error())
}
