package main

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/placement"
)

const (
	// maxExplainedRejections limits the distinct rejections that get details, since each costs an
	// explanation on every node. The others have only their counts.
	maxExplainedRejections = 100
	// maxPrintedRejections limits the rejections, and maxPrintedListItems the lines of each, that are printed under a table.
	maxPrintedRejections, maxPrintedListItems = 10, 5
)

// A rejectionFormatter explains rejections, once for pods that agree in namespace, rejection
// counts and encodeSchedulingRequirements. The zero value is ready to use.
type rejectionFormatter struct {
	// explainsOnlyPrintedRejections limits the details to the rejections that formatRejectionCauses prints.
	explainsOnlyPrintedRejections bool
	byDeduplicationKey            map[string]*explainedRejection
	inInsertionOrder              []*explainedRejection
}

type explainedRejection struct {
	firstPod *corev1.Pod
	podCount int
	reason   string
	causes   []placement.Cause
}

// recordAndExplainRejection returns the reason of a rejected pod on one line, and its causes.
func (f *rejectionFormatter) recordAndExplainRejection(result *placement.Result) (string, []placement.Cause) {
	rejection := result.Refusal
	if rejection.Reason.Refused() {
		return rejection.String(), nil
	}
	key := fmt.Sprintf("%q %v %s", result.Pod.Namespace, rejection.Counts, encodeSchedulingRequirements(&result.Pod.Spec))
	explained := f.byDeduplicationKey[key]
	if explained == nil {
		if len(f.inInsertionOrder) == maxExplainedRejections {
			return rejection.FormatCounts(), nil
		}
		if f.byDeduplicationKey == nil {
			f.byDeduplicationKey = map[string]*explainedRejection{}
		}
		explained = &explainedRejection{firstPod: result.Pod, reason: rejection.FormatCounts()}
		if !f.explainsOnlyPrintedRejections || len(f.inInsertionOrder) < maxPrintedRejections {
			explained.reason, explained.causes = rejection.String(), rejection.ListCauses()
		}
		f.byDeduplicationKey[key], f.inInsertionOrder = explained, append(f.inInsertionOrder, explained)
	}
	explained.podCount++
	return explained.reason, explained.causes
}

// encodeSchedulingRequirements serializes the fields of spec that decide which node comes closest.
func encodeSchedulingRequirements(spec *corev1.PodSpec) []byte {
	requirements := corev1.PodSpec{
		ResourceClaims: spec.ResourceClaims, Resources: spec.Resources, Overhead: spec.Overhead, NodeSelector: spec.NodeSelector,
		Affinity: spec.Affinity, Tolerations: spec.Tolerations, TopologySpreadConstraints: spec.TopologySpreadConstraints,
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		requirements.Containers = append(requirements.Containers, corev1.Container{Resources: container.Resources, Ports: container.Ports})
	}
	encoded, _ := requirements.Marshal() // no field can fail to marshal
	return encoded
}

// formatRejectionCauses lists the causes of each distinct rejection, the closest nodes first.
func (f *rejectionFormatter) formatRejectionCauses() (lines []string) {
	for _, explained := range f.inInsertionOrder[:min(len(f.inInsertionOrder), maxPrintedRejections)] {
		if len(explained.causes) > 0 {
			lines = append(lines, "", formatPodAndSimilarCount(explained.firstPod, explained.podCount)+", closest nodes first:")
			lines = append(lines, formatIndentedList(explained.causes)...)
		}
	}
	if len(f.inInsertionOrder) > maxPrintedRejections {
		lines = append(lines, "", "For the other rejected pods, use --pod or -o json.")
	}
	return lines
}

func formatPodAndSimilarCount(first *corev1.Pod, totalPodCount int) string {
	name := first.Namespace + "/" + first.Name
	if totalPodCount > 1 {
		return fmt.Sprintf("%s and %d similar pod(s)", name, totalPodCount-1)
	}
	return name
}

// formatIndentedList returns a line for each of the first maxPrintedListItems items, and counts the rest.
func formatIndentedList[T fmt.Stringer](items []T) (lines []string) {
	for _, item := range items[:min(len(items), maxPrintedListItems)] {
		lines = append(lines, "  "+item.String())
	}
	if len(items) > maxPrintedListItems {
		lines = append(lines, fmt.Sprintf("  and %d more; -o json lists all", len(items)-maxPrintedListItems))
	}
	return lines
}
