package reservation

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/config"
)

func TestListChanges(t *testing.T) {
	ledger, err := NewLedger(config.ReservationArgs{})
	require.NoError(t, err)
	require.NoError(t, ledger.SetReservation(newReservation("a", "cpu=1")))
	names, version, isComplete := ledger.ListPlacementChanges(0)
	require.True(t, isComplete)
	require.Equal(t, []string{"a"}, names)

	fork := ledger.Fork()
	fork.RemoveReservation("a")
	names, _, _ = fork.ListPlacementChanges(version)
	require.Equal(t, []string{"a"}, names)
	names, _, _ = ledger.ListPlacementChanges(version)
	require.Empty(t, names)

	for range maxLoggedChanges {
		require.NoError(t, ledger.SetReservation(newReservation("b", "cpu=1")))
	}
	_, version, isComplete = ledger.ListPlacementChanges(version)
	require.False(t, isComplete)
	ledger.RemoveReservation("a")
	names, _, isComplete = ledger.ListPlacementChanges(version)
	require.True(t, isComplete)
	require.Equal(t, []string{"a"}, names)
}
