package allocator

// ComputeShortfall ranks nodes by how close the claims come to fitting. It is the mean fraction
// of devices that the conflicting requests lack, plus 1 if the claims would not fit with every
// device free. It is 0 if the claims fit, or if only a constraint keeps free devices from them.
func (e *Explanation) ComputeShortfall() (shortfall float64) {
	reports := e.getConflictingReports()
	for _, report := range reports {
		neededCount := max(report.Needs, 1)
		shortfall += float64(max(neededCount-report.Left, 0)) / float64(neededCount*len(reports))
	}
	if e.Conflict.EvenIfIdle {
		shortfall++
	}
	return shortfall
}
