package allocator

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/types"
)

// maxListedItems is how many names or values a sentence lists before it counts the rest.
const maxListedItems = 4

// String returns the explanation as one line for a cluster's user.
func (e *Explanation) String() string {
	if e.Fits {
		return "the claims fit"
	}
	var parts []string
	reports, conflict := e.getConflictingReports(), &e.Conflict
	for _, c := range conflict.Constraints {
		parts = append(parts, c.formatSentence(reports, conflict.EvenIfIdle))
	}
	if len(conflict.Constraints) == 0 && len(conflict.Requests) > 1 {
		names := formatEach(conflict.Requests, func(r RequestName) string { return r.Request })
		parts = append(parts, "requests "+joinWithAnd(names)+" compete for the same devices and cannot all be satisfied")
	}
	for _, r := range reports {
		if len(conflict.Constraints) == 0 || r.lacksDevices() {
			parts = append(parts, r.String())
		}
	}
	parts = append(parts, formatEach(e.Pools, PoolReport.String)...)
	if advice := conflict.suggestRemedy(reports); advice != "" && len(e.Pools) == 0 { // A repaired pool may be enough.
		parts = append(parts, advice)
	}
	return replaceControlCharacters(strings.Join(parts, "; "))
}

// suggestRemedy returns a remedy that the counts in reports do not show, or "".
func (c *Conflict) suggestRemedy(reports []*RequestReport) string {
	switch {
	case len(c.Constraints) == 0 && c.EvenIfIdle && slices.ContainsFunc(reports, (*RequestReport).hasDevicesBlockedByClaims):
		return "freeing devices would not be enough"
	case len(c.Constraints) == 0:
		return ""
	}
	relaxationAdvice := "drop or change the " + c.Constraints[0].getSpecFieldName() + " constraint"
	if len(c.Constraints) > 1 {
		relaxationAdvice = "drop or change one of these constraints"
	}
	var allocatedClaimNames []string
	for _, r := range reports {
		allocatedClaimNames = append(allocatedClaimNames, formatEach(r.Holders, formatAllocatedClaimName)...)
	}
	slices.Sort(allocatedClaimNames)
	switch {
	case c.EvenIfIdle:
		return relaxationAdvice
	case len(allocatedClaimNames) == 0:
		return "wait for other claims to end, or " + relaxationAdvice
	}
	return "wait for devices allocated to " + joinWithAnd(slices.Compact(allocatedClaimNames)) + ", or " + relaxationAdvice
}

// String returns what the request needs, and why the node's devices were rejected.
func (r *RequestReport) String() string {
	needs := formatCount(r.Needs, "device")
	switch {
	case r.All && r.Needs == 0:
		needs = "all matching devices, at least 1,"
	case r.All:
		needs = fmt.Sprintf("all matching devices (%d)", r.Needs)
	}
	text := fmt.Sprintf("claim %s, request %s needs %s", r.Claim, r.getQualifiedRequestName(), needs)
	if r.Seen == 0 {
		return replaceControlCharacters(strings.TrimSuffix(text, ",") + ", but the node has no usable devices")
	}
	text += fmt.Sprintf(" and can use %d of the node's %d", r.Left, r.Seen)
	if rejections := r.appendRejections(nil); len(rejections) > 0 {
		text += ": " + strings.Join(formatEach(rejections, rejectionCount.String), ", ")
	}
	if len(r.Holders) > 0 {
		text += " (allocated to " + joinWithAnd(formatEach(r.Holders, formatAllocatedClaimName)) + ")"
	}
	return replaceControlCharacters(text)
}

// getQualifiedRequestName returns the name that an allocation would give the request.
func (r *RequestReport) getQualifiedRequestName() string {
	if r.Alternative == "" {
		return r.Request
	}
	return r.Request + "/" + r.Alternative
}

func formatCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

func formatAllocatedClaimName(claim types.NamespacedName) string {
	if claim.Name == "" {
		return "an assumed claim"
	}
	return formatClaimName(claim.Namespace, claim.Name, 0)
}

type rejectionCount struct {
	deviceCount       int
	filterDescription string
	filterArgument    string // a class name, a selector expression or feature gates, if any
}

func (c rejectionCount) String() string {
	return strings.Join(append([]string{strconv.Itoa(c.deviceCount), c.filterDescription}, strings.Fields(c.filterArgument)...), " ")
}

// appendRejections appends the filters that rejected a device, in the order in which they apply.
func (r *RequestReport) appendRejections(rejections []rejectionCount) []rejectionCount {
	addRejection := func(deviceCount int, description, argument string) {
		if deviceCount > 0 {
			rejections = append(rejections, rejectionCount{deviceCount, description, argument})
		}
	}
	addRejection(r.NotInClass, "not in class", r.DeviceClass)
	for _, s := range r.Selectors {
		addRejection(s.Refused, "rejected by the selector", s.Expression)
	}
	addRejection(r.TooSmall, "unable to grant the capacity requested", "")
	addRejection(r.Unsupported, "in need of the feature", joinWithAnd(r.FeaturesOff))
	addRejection(r.Tainted, "tainted", "")
	addRejection(r.InUse, "in use", "")
	addRejection(r.NoCounters, "blocked by overlapping devices in use", "")
	addRejection(r.NoCapacity, "with too little capacity left", "")
	return rejections
}

func (c *ConstraintReport) getSpecFieldName() string {
	if c.Distinct {
		return "distinctAttribute"
	}
	return "matchAttribute"
}

// formatSentence describes the constraint with the device counts of its requests.
func (c *ConstraintReport) formatSentence(reports []*RequestReport, evenIfIdle bool) string {
	var requested []string
	totalDeviceCount, previousRequestName := 0, ""
	for _, r := range reports {
		if r.Claim != c.Claim || !slices.ContainsFunc(c.Offers, func(o Offer) bool { return o.Request == r.getQualifiedRequestName() }) {
			continue
		}
		text := formatCount(r.Needs, "device") + " for " + r.getQualifiedRequestName()
		if r.Request == previousRequestName {
			requested[len(requested)-1] += " (or " + text + ")"
		} else {
			requested = append(requested, text)
			totalDeviceCount += r.Needs
			previousRequestName = r.Request
		}
	}
	relation := "the same"
	groupNoun := "set"
	availabilityText := "is free"
	if c.Distinct {
		relation = "different values of"
	}
	if totalDeviceCount == 2 {
		groupNoun = "pair"
	}
	if evenIfIdle {
		availabilityText = "exists"
	}
	return fmt.Sprintf("claim %s needs %s with %s %s, but no such %s %s: %s",
		c.Claim, joinWithAnd(requested), relation, c.Attribute, groupNoun, availabilityText, strings.Join(formatEach(c.Offers, Offer.formatSentence), ", while "))
}

func (o Offer) formatSentence() string {
	if len(o.Values) == 0 {
		return "no device available to " + o.Request + " has that attribute"
	}
	return o.Request + " can get " + joinWithConjunction(formatEach(o.Values, func(v ValueCount) string {
		if v.Devices == 1 {
			return v.Value
		}
		return fmt.Sprintf("%s (%d devices)", v.Value, v.Devices)
	}), "or")
}

// String names the pool and its problem.
func (p PoolReport) String() string {
	if p.Problem == PoolNeedsFeature {
		return replaceControlCharacters(fmt.Sprintf("pool %s/%s needs the feature %s, which is off", p.Driver, p.Pool, p.Detail))
	}
	return replaceControlCharacters(fmt.Sprintf("pool %s/%s is %s: %s", p.Driver, p.Pool, strings.ToLower(string(p.Problem)), p.Detail))
}

// String returns the groups as one line, each with its example.
func (s Summary) String() string {
	var parts []string
	if len(s.Fits) > 0 {
		parts = append(parts, "the claims fit on "+joinWithAnd(s.Fits))
	}
	parts = slices.Concat(parts, formatEach(s.Groups, Group.String), formatEach(s.Failures, Failure.String))
	if len(parts) == 0 {
		return "there are no nodes"
	}
	return replaceControlCharacters(strings.Join(parts, ". "))
}

// String names the nodes, or counts them, and gives the example.
func (g Group) String() string {
	if len(g.Nodes) > 1 {
		return replaceControlCharacters(fmt.Sprintf("on %d nodes, such as %s: %s", len(g.Nodes), g.Example.Node, g.Example))
	}
	return replaceControlCharacters(fmt.Sprintf("on %s: %s", g.Example.Node, g.Example))
}

// String names the node and gives the error.
func (f Failure) String() string {
	return replaceControlCharacters("unknown result for " + f.Node + ": " + f.Error)
}

func formatEach[T any](items []T, format func(T) string) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = format(item)
	}
	return texts
}

// joinWithAnd joins texts as "a, b and c".
func joinWithAnd(texts []string) string { return joinWithConjunction(texts, "and") }

func joinWithConjunction(texts []string, conjunction string) string {
	switch n := len(texts); {
	case n < 2:
		return strings.Join(texts, "")
	case n > maxListedItems:
		return fmt.Sprintf("%s %s %d more", strings.Join(texts[:maxListedItems], ", "), conjunction, n-maxListedItems)
	default:
		return strings.Join(texts[:n-1], ", ") + " " + conjunction + " " + texts[n-1]
	}
}

// replaceControlCharacters keeps names and attribute values on one line, and
// prevents a terminal from interpreting them.
func replaceControlCharacters(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
