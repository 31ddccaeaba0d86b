package quota

// CountRecords returns the number of records about pods, claims, nodes, capacity and namespaces.
func (l *Ledger) CountRecords() int {
	return l.podOrClaimEntries.Len() + l.podBucketsByLabelOrNamespace.Len() + l.nodes.Len() + l.capacitySpecsByName.Len() + l.namespacesWithNamespaceQuota.Len() +
		l.claims.Len() + l.claimIDsByConsumer.Len() + l.terminalClaimConsumers.Len() + l.deviceReferenceCounts.Len()
}
