package main

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/compactslice"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/overcommit"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
	"github.com/kallot/kallot/reservation"
)

// warnOfIneffectiveSettings warns of fields, and of settings of overcommit configs, reservations and
// gangs, that have no effect. cluster must already contain the pods.
func warnOfIneffectiveSettings(in commandInput, cluster *placement.Cluster) {
	for _, warning := range rules.ListUnsupportedFieldWarnings(compactslice.UnwrapObjectsWithoutAttributes(in.objects)) {
		in.printWarning(warning)
	}
	warnOfIneffectiveOvercommitConfigs(in, cluster)
	for _, warning := range rules.ListDeviceWarnings(cluster) {
		in.printWarning(warning)
	}
	for _, r := range manifest.Of[*reservation.Reservation](in.objects) {
		warnings, _ := reservation.Validate(r) // Cluster.Load has reported any error.
		for _, warning := range warnings {
			in.printWarning("reservation " + r.Name + ": " + warning)
		}
	}
	rule, ok := placement.RuleOf[interface{ GangLedger() *gang.Ledger }](cluster)
	if !ok {
		return
	}
	seen := map[gang.ID]bool{}
	for _, pod := range manifest.Of[*corev1.Pod](in.objects) {
		id, ok := gang.IDOf(pod)
		if !ok || seen[id] {
			continue
		}
		seen[id] = true
		if info, _ := rule.GangLedger().Info(id); info.Settings != nil {
			for _, warning := range info.Settings.Warnings {
				in.printWarning("gang " + id.String() + ": " + warning)
			}
		}
	}
}

func warnOfIneffectiveOvercommitConfigs(in commandInput, cluster *placement.Cluster) {
	rule, ok := placement.RuleOf[interface{ OvercommitLedger() *overcommit.Ledger }](cluster)
	if !ok {
		return
	}
	for _, match := range rule.OvercommitLedger().Matches() {
		switch noEffect := "NodeOvercommitConfig " + match.Config + " has no effect: "; {
		case len(match.MatchedNodeList) == 0:
			in.printWarning(noEffect + "it matches no node's label " + overcommit.LabelPool)
		case !match.Effective():
			in.printWarning(noEffect + match.Winner + " governs its pool")
		}
	}
}

// warnOfMissingObjects warns of running pods whose node or claims are missing from the
// input, since the free capacity is then overestimated.
func warnOfMissingObjects(in commandInput, cluster *placement.Cluster) {
	hasClaim := map[types.UID]bool{}
	for _, claim := range manifest.Of[*resourceapi.ResourceClaim](in.objects) {
		for _, consumer := range claim.Status.ReservedFor {
			hasClaim[consumer.UID] = true
		}
	}
	var podsWithMissingNode, podsWithMissingClaims []*corev1.Pod
	for _, pod := range manifest.Of[*corev1.Pod](in.objects) {
		switch {
		case pod.Spec.NodeName == "" || resources.IsPodTerminal(pod):
		case cluster.Node(pod.Spec.NodeName) == nil:
			podsWithMissingNode = append(podsWithMissingNode, pod)
		case len(pod.Spec.ResourceClaims) > 0 && !hasClaim[pod.UID]:
			podsWithMissingClaims = append(podsWithMissingClaims, pod)
		}
	}
	warnOfPods := func(pods []*corev1.Pod, problem string) {
		if len(pods) > 0 {
			in.printWarning(fmt.Sprintf("%d running pod(s), such as %s/%s, %s", len(pods), pods[0].Namespace, pods[0].Name, problem))
		}
	}
	warnOfPods(podsWithMissingNode, "are on nodes that the files lack, and count in no affinity or spread")
	if len(manifest.Of[*resourceapi.ResourceSlice](compactslice.UnwrapObjectsWithoutAttributes(in.objects))) > 0 {
		warnOfPods(podsWithMissingClaims, "have claims, but no ResourceClaim in the files is reserved for them: their devices may be allocated again")
	}
}
