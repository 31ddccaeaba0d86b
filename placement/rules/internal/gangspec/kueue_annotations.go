package gangspec

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/gang/kueue"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/placement"
)

// Kueue's keys that identify the workload and the pod set of a pod.
const (
	labelKueuePodGroup                = "kueue.x-k8s.io/pod-group-name"
	labelKueuePodSet                  = "kueue.x-k8s.io/podset"
	annotationKueueWorkload           = "kueue.x-k8s.io/workload"
	annotationKueuePodGroupTotalCount = "kueue.x-k8s.io/pod-group-total-count"
)

const maxPodSetSliceConstraints = 3

func parseKueueLevels(obj *kueue.Topology) (levels []*placement.Level, err error) {
	path := field.NewPath("spec", "levels")
	switch count := len(obj.Spec.Levels); {
	case count == 0:
		return nil, field.Required(path, "")
	case count > maxLevels:
		return nil, field.TooMany(path, count, maxLevels)
	}
	for i, level := range obj.Spec.Levels {
		labelPath := path.Index(i).Child("nodeLabel")
		switch errs := validateLabelKey(labelPath, level.NodeLabel); {
		case len(errs) > 0:
			return nil, errs[0]
		case findLevel(levels, level.NodeLabel) != nil:
			return nil, field.Duplicate(labelPath, level.NodeLabel)
		case level.NodeLabel == corev1.LabelHostname && i < len(obj.Spec.Levels)-1:
			return nil, field.Invalid(labelPath, level.NodeLabel, "must be the last level")
		}
		levels = append(levels, newLabelLevel(level.NodeLabel))
	}
	return levels, nil
}

// podSetAnnotations are the values of Kueue's topology annotations on one pod.
type podSetAnnotations struct {
	requiredLevel, preferredLevel, unconstrained string
	sliceLevel, sliceSize, sliceConstraints      string
}

func getPodSetAnnotations(pod *corev1.Pod) podSetAnnotations {
	return podSetAnnotations{
		requiredLevel:    pod.Annotations[kueue.AnnotationRequiredTopology],
		preferredLevel:   pod.Annotations[kueue.AnnotationPreferredTopology],
		unconstrained:    pod.Annotations[kueue.AnnotationUnconstrainedTopology],
		sliceLevel:       pod.Annotations[kueue.AnnotationSliceRequiredTopology],
		sliceSize:        pod.Annotations[kueue.AnnotationSliceSize],
		sliceConstraints: pod.Annotations[kueue.AnnotationSliceConstraints],
	}
}

func hasKueueTopologyAnnotations(pod *corev1.Pod) bool {
	return len(pod.Annotations) > 0 && getPodSetAnnotations(pod) != podSetAnnotations{}
}

// getKueueWorkloadKindAndName names the Kueue workload of a pod that has topology annotations and no
// gang. It returns "" for other pods.
func getKueueWorkloadKindAndName(pod *corev1.Pod) string {
	if _, hasGang := gang.IDOf(pod); hasGang || !hasKueueTopologyAnnotations(pod) {
		return ""
	}
	prefix := pod.Namespace + "/"
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	case pod.Labels[labelKueuePodGroup] != "":
		return "pod group " + prefix + pod.Labels[labelKueuePodGroup]
	case pod.Annotations[annotationKueueWorkload] != "":
		return "Workload " + prefix + pod.Annotations[annotationKueueWorkload]
	case pod.Annotations[kueue.AnnotationPodSetGroup] != "":
		return "pod set group " + prefix + pod.Annotations[kueue.AnnotationPodSetGroup]
	case owner != nil:
		return owner.Kind + " " + prefix + owner.Name
	}
	return "pod " + prefix + pod.Name
}

// A podSetRequest is the decoded form of podSetAnnotations.
type podSetRequest struct {
	requiredLevelName, preferredLevelName string
	isUnconstrained                       bool
	slices                                []podSetSliceRequest // coarsest first
	// sliceLevelAnnotationKey and sliceSizeAnnotationKey are the annotations that slices came from.
	sliceLevelAnnotationKey, sliceSizeAnnotationKey string
}

type podSetSliceRequest struct {
	levelName string
	size      int
}

// A levelReference is a level name, and the annotation that contains it.
type levelReference struct{ annotationKey, levelName string }

func (r *podSetRequest) listLevelReferences() []levelReference {
	references := []levelReference{{kueue.AnnotationRequiredTopology, r.requiredLevelName}, {kueue.AnnotationPreferredTopology, r.preferredLevelName}}
	for _, slice := range r.slices {
		references = append(references, levelReference{r.sliceLevelAnnotationKey, slice.levelName})
	}
	return slices.DeleteFunc(references, func(reference levelReference) bool { return reference.levelName == "" })
}

func (a podSetAnnotations) parseRequest() (request podSetRequest, err error) {
	request = podSetRequest{requiredLevelName: a.requiredLevel, preferredLevelName: a.preferredLevel}
	if a.unconstrained != "" {
		path := apis.NewAnnotationPath(kueue.AnnotationUnconstrainedTopology)
		request.isUnconstrained, err = strconv.ParseBool(a.unconstrained)
		if err != nil {
			return request, field.Invalid(path, a.unconstrained, "must be true or false")
		}
		if request.isUnconstrained && a.requiredLevel+a.preferredLevel != "" {
			return request, field.Forbidden(path, "must not be combined with a required or preferred topology")
		}
	}
	switch {
	case a.sliceConstraints != "" && a.sliceLevel+a.sliceSize != "":
		return request, field.Forbidden(apis.NewAnnotationPath(kueue.AnnotationSliceConstraints), "must not be combined with the other slice annotations")
	case a.sliceConstraints != "":
		request.sliceLevelAnnotationKey, request.sliceSizeAnnotationKey = kueue.AnnotationSliceConstraints, kueue.AnnotationSliceConstraints
		request.slices, err = parsePodSetSliceConstraints(a.sliceConstraints)
		if err != nil {
			return request, apis.NewMalformedError(apis.NewAnnotationPath(kueue.AnnotationSliceConstraints), err)
		}
	case a.sliceLevel != "":
		request.sliceLevelAnnotationKey, request.sliceSizeAnnotationKey = kueue.AnnotationSliceRequiredTopology, kueue.AnnotationSliceSize
		size, ok := parseInt32AtLeast(a.sliceSize, 1)
		if !ok {
			return request, field.Invalid(apis.NewAnnotationPath(kueue.AnnotationSliceSize), a.sliceSize, "must be a positive 32-bit integer")
		}
		request.slices = []podSetSliceRequest{{a.sliceLevel, size}}
	case a.sliceSize != "":
		return request, field.Required(apis.NewAnnotationPath(kueue.AnnotationSliceRequiredTopology), "since "+kueue.AnnotationSliceSize+" is set")
	}
	return request, nil
}

func parsePodSetSliceConstraints(text string) (requests []podSetSliceRequest, err error) {
	var entries []struct {
		Topology string      `json:"topology"`
		Size     json.Number `json:"size"`
	}
	if err := decodeStrictJSON(text, &entries); err != nil {
		return nil, err
	}
	if len(entries) == 0 || len(entries) > maxPodSetSliceConstraints {
		return nil, fmt.Errorf("must be a JSON array of 1 to %d entries, but has %d", maxPodSetSliceConstraints, len(entries))
	}
	for i, entry := range entries {
		size, ok := parseInt32AtLeast(entry.Size.String(), 1)
		switch {
		case entry.Topology == "":
			return nil, fmt.Errorf("[%d].topology: must not be empty", i)
		case !ok:
			return nil, fmt.Errorf("[%d].size: must be a positive 32-bit integer, not %.40q", i, entry.Size.String())
		case i > 0 && requests[i-1].size%size != 0:
			return nil, fmt.Errorf("[%d].size: %d does not divide the previous size, %d", i, size, requests[i-1].size)
		}
		requests = append(requests, podSetSliceRequest{entry.Topology, size})
	}
	return requests, nil
}

// parseInt32AtLeast parses a 32-bit integer of at least minValue.
func parseInt32AtLeast(text string, minValue int64) (int, bool) {
	count, err := strconv.ParseInt(text, 10, 32)
	return int(count), err == nil && count >= minValue
}
