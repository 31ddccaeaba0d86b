package plugins

import (
	"sync"
	"time"

	"github.com/kallot/kallot/placement"
)

// A liveCluster is a placement cluster guarded by a mutex.
type liveCluster struct {
	mu      sync.Mutex
	cluster *placement.Cluster
}

// lockCluster locks the cluster, advances its clock to the current time and returns it.
// The caller must call unlockCluster.
func (l *liveCluster) lockCluster() *placement.Cluster {
	l.mu.Lock()
	l.cluster.Advance(time.Now())
	return l.cluster
}

func (l *liveCluster) unlockCluster() { l.mu.Unlock() }

// forkCluster returns a copy-on-write snapshot that later events do not modify.
func (l *liveCluster) forkCluster() *placement.Cluster {
	defer l.unlockCluster()
	return l.lockCluster().Fork()
}
