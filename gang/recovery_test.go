package gang

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
)

func TestRemainingMembersAreGatedAfterResetGroupSatisfied(t *testing.T) {
	ledger, err := NewLedger(config.CoschedulingArgs{})
	require.NoError(t, err)
	for _, pod := range []*corev1.Pod{withNodeAndPhase(newPodWithGangAnnotations("bound", "job", 2), corev1.PodRunning), newPodWithGangAnnotations("pending", "job", 2)} {
		_, err := ledger.SetPod(pod)
		require.NoError(t, err)
	}
	ledger.Synced()
	assert.Equal(t, []ID{newID("job")}, ledger.ListGangs())
	assert.Equal(t, []types.UID{"pending"}, ledger.ListPendingMembers(newID("job")))

	forkWithoutReset := ledger.Fork()
	ledger.ResetGroupSatisfied(newID("job"))
	ledger.ResetGroupSatisfied(newID("unknown"))
	ledger.RemovePod("bound")
	forkWithoutReset.RemovePod("bound")
	assert.Equal(t, TooFewMembers, ledger.Gate("pending").Code)
	assert.Equal(t, Fits, forkWithoutReset.Gate("pending").Code)
	assert.Len(t, ledger.ListGangs(), 1)
}
