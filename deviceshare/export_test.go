package deviceshare

// CountEntries returns the number of nodes, pods and vendor resource names that the ledger keeps.
func (l *Ledger) CountEntries() int {
	return l.nodesByName.Len() + l.pods.Len() + l.nodeCountsByVendorResource.Len()
}
