package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/occupancy"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

type placeJSONOutput struct {
	Pods []podPlacementResult `json:"pods"`
	// StandInResults has the results of objects other than pods, such as reservations.
	StandInResults       []podPlacementResult     `json:"standIns,omitempty"`
	GangDomains          []placement.GroupDomains `json:"gangs,omitempty"`
	Utilization          []placement.Utilization  `json:"utilization,omitempty"`
	DeviceCountsByDriver []occupancy.DriverCount  `json:"devices,omitempty"`
}

type podPlacementResult struct {
	Namespace             string            `json:"namespace"`
	Name                  string            `json:"name"`
	Node                  string            `json:"node"`
	Reason                string            `json:"reason"`
	Annotations           map[string]string `json:"annotations"`
	StandInRuleName       string            `json:"rule,omitempty"` // the rule that proposed a stand-in
	RejectionCounts       []placement.Count `json:"refusals,omitempty"`
	RejectionCauses       []placement.Cause `json:"causes,omitempty"` // the nodes that come closest first
	Devices               []string          `json:"devices,omitempty"`
	Victims               []string          `json:"victims,omitempty"`
	UncheckedRequirements []string          `json:"unchecked,omitempty"`
	IsResultUnknown       bool              `json:"unknown,omitempty"` // a search limit prevented the decision

	shortReason string // Reason without the details that commandReport.footerLines has
}

func buildPlaceReport(outcome placement.Outcome, cluster *placement.Cluster, in commandInput) commandReport {
	r := commandReport{header: []string{"POD", "NODE", "DETAILS"}, isSuccess: outcome.AllPlaced(), isResultUnknown: outcome.IsUnknown()}
	document, placedCount := placeJSONOutput{Pods: []podPlacementResult{}}, 0
	var errs []error
	rejections := rejectionFormatter{explainsOnlyPrintedRejections: in.isTableOutput}
	for i := range outcome.Results {
		errs = append(errs, outcome.Results[i].Err)
		p := newPodPlacementResult(&outcome.Results[i], &rejections)
		name := p.Namespace + "/" + p.Name
		if p.StandInRuleName != "" {
			document.StandInResults, name = append(document.StandInResults, p), strings.ToLower(p.StandInRuleName)+" "+p.Name
		} else {
			document.Pods = append(document.Pods, p)
			if p.Node != "" {
				placedCount++
			}
		}
		r.rows = append(r.rows, []string{name, p.Node, p.formatDetails()})
	}
	r.footerLines = []string{"", fmt.Sprintf("Placed %d of %d pending pods.", placedCount, len(document.Pods))}
	document.GangDomains = outcome.Groups
	r.footerLines = append(r.footerLines, formatGangDomains(outcome.Groups)...)
	if len(manifest.Of[*corev1.Node](in.objects)) > 0 {
		document.Utilization = cluster.Utilization()
	}
	for _, u := range document.Utilization {
		if u.Requested > 0 {
			r.footerLines = append(r.footerLines, formatUtilization(u))
		}
	}
	document.DeviceCountsByDriver = occupancy.CountByDriver(in.objects, rules.ListAllocatedClaims(cluster))
	for _, count := range document.DeviceCountsByDriver {
		r.footerLines = append(r.footerLines, fmt.Sprintf("%s: %d of %d devices claimed", count.Driver, count.AllocatedCount, count.DeviceCount))
	}
	r.footerLines = append(r.footerLines, rejections.formatRejectionCauses()...)
	r.jsonDocument, r.inputErr = document, errors.Join(removeNilAndRepeatedErrors(errs)...)
	return r
}

func newPodPlacementResult(result *placement.Result, rejections *rejectionFormatter) podPlacementResult {
	p := podPlacementResult{
		Namespace: result.Pod.Namespace, Name: result.Pod.Name, Node: result.Node, StandInRuleName: result.StandIn,
		Annotations: map[string]string{}, UncheckedRequirements: result.Unchecked, IsResultUnknown: result.Refusal.IsUnknown(),
	}
	maps.Copy(p.Annotations, result.Annotations)
	if result.Err != nil {
		p.Reason = result.Err.Error()
	} else if result.Refusal != nil {
		p.Reason, p.RejectionCauses = rejections.recordAndExplainRejection(result)
		p.shortReason, p.RejectionCounts = result.Refusal.FormatCounts(), result.Refusal.Counts
	}
	for _, victim := range result.Victims {
		p.Victims = append(p.Victims, victim.Namespace+"/"+victim.Name)
	}
	for _, obj := range result.Written {
		if claim, ok := obj.(*resourceapi.ResourceClaim); ok && claim.Status.Allocation != nil {
			for _, d := range claim.Status.Allocation.Devices.Results {
				p.Devices = append(p.Devices, d.Driver+"/"+d.Pool+"/"+d.Device)
			}
		}
	}
	return p
}

func (p podPlacementResult) formatDetails() string {
	var parts []string
	addDetail := func(label string, items ...string) {
		if text := strings.Join(items, ", "); text != "" {
			parts = append(parts, label+text)
		}
	}
	addDetail("", cmp.Or(p.shortReason, p.Reason))
	addDetail("evicts ", p.Victims...)
	addDetail("devices ", p.Devices...)
	for _, key := range slices.Sorted(maps.Keys(p.Annotations)) {
		addDetail(key+"=", p.Annotations[key])
	}
	addDetail("not checked: ", p.UncheckedRequirements...)
	return strings.Join(parts, "; ")
}

func formatUtilization(u placement.Utilization) string {
	formatAmount := func(amount int64) string {
		quantities := resources.List{{Name: u.Resource, Amount: amount}}.ToResourceList()
		return new(quantities[u.Resource]).String()
	}
	line := fmt.Sprintf("%s: %s of %s", u.Resource, formatAmount(u.Requested), formatAmount(u.Allocatable))
	if u.Allocatable > 0 {
		line += fmt.Sprintf(" (%.0f%%)", 100*float64(u.Requested)/float64(u.Allocatable))
	}
	return line
}
