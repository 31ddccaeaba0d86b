package placement

// SwitchCluster makes the simulator use c, which must share an ancestor with its current
// cluster, and discards its checkpoints. It lets a scheduler plan each group on a new fork
// without counting the slots of unchanged nodes again.
//
// If keepsCachedSlots is true, the cached slots of a node stay valid even if objects other than
// nodes and pods differ. [Simulator.PlanGroup] verifies its result, so a stale count can
// cause a suboptimal plan or a rejection, but no invalid plan. If it is false, all slots
// are counted again.
func (s *Simulator) SwitchCluster(c *Cluster, keepsCachedSlots bool) {
	for _, tree := range s.slotCache.treesByLevelsKey {
		for _, slots := range tree.slotsByShapeKey {
			if keepsCachedSlots && slots.changes.invalidationEpoch == s.cluster.invalidationEpoch {
				slots.changes.invalidationEpoch = c.invalidationEpoch
			} else {
				slots.changes.invalidationEpoch = c.generationCounter.Add(1)
			}
		}
	}
	s.cluster, s.checkpoints = c, nil
}
