package gang

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/resources"
)

// Labels of a pod.
const (
	// LabelPodGroup names the PodGroup of the pod's gang.
	LabelPodGroup = "pod-group.scheduling.sigs.k8s.io"
	// LabelPluginsPodGroup is today's scheduler-plugins spelling of LabelPodGroup.
	LabelPluginsPodGroup = "scheduling.x-k8s.io/pod-group"
	// LabelName is an older form of AnnotationName, and wins over it.
	LabelName = LabelPodGroup + "/name"
	// LabelMinAvailable is an older form of AnnotationMinAvailable, and wins over it.
	LabelMinAvailable = LabelPodGroup + "/min-available"
)

// Annotations of a pod. The last four are also read from a PodGroup.
const (
	// AnnotationName names a gang that its pods declare themselves.
	AnnotationName = annotationPrefix + "name"
	// AnnotationMinAvailable is [Settings.Min].
	AnnotationMinAvailable = annotationPrefix + "min-available"
	// AnnotationWaitingTime is [Settings.Timeout], as a Go duration.
	AnnotationWaitingTime = annotationPrefix + "waiting-time"
	// AnnotationTotalNumber is [Settings.Total].
	AnnotationTotalNumber = annotationPrefix + "total-number"
	// AnnotationMode is [Settings.Mode].
	AnnotationMode = annotationPrefix + "mode"
	// AnnotationGroups is [Settings.Group], as a JSON array of "namespace/name".
	AnnotationGroups = annotationPrefix + "groups"
	// AnnotationMatchPolicy is [Settings.MatchPolicy].
	AnnotationMatchPolicy = annotationPrefix + "match-policy"

	annotationPrefix         = "gang.scheduling.koordinator.sh/"
	annotationOldMatchPolicy = LabelPodGroup + "/match-policy"
)

// MaxTimeout is the longest that kube-scheduler lets a pod wait at Permit.
const MaxTimeout = 15 * time.Minute

// nativePodGroupWaitTimeout is how long Kubernetes lets the pods of its own PodGroups wait.
const nativePodGroupWaitTimeout = 5 * time.Minute

// ID names a gang.
type ID = types.NamespacedName

func compareIDs(a, b ID) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

// Mode determines how one member's failure affects the others.
type Mode string

// The modes.
const (
	// Strict releases all nodes reserved for the group once the gang cannot reach
	// its minimum.
	Strict Mode = "Strict"
	// NonStrict lets the others keep their nodes until their own timeouts.
	NonStrict Mode = "NonStrict"
)

// MatchPolicy determines which members count toward the minimum.
type MatchPolicy string

// The match policies.
const (
	// OnceSatisfied counts waiting members until the group has started, and then
	// allows each member individually.
	OnceSatisfied MatchPolicy = "once-satisfied"
	// WaitingAndRunning counts waiting and bound members.
	WaitingAndRunning MatchPolicy = "waiting-and-running"
	// OnlyWaiting counts waiting members.
	OnlyWaiting MatchPolicy = "only-waiting"
)

var matchPolicies = []MatchPolicy{OnceSatisfied, WaitingAndRunning, OnlyWaiting}

// Settings is what a pod or a PodGroup declares about a gang, with defaults
// filled in.
type Settings struct {
	// Min is how many members must start together. It is 0 for a native PodGroup
	// with the basic policy, whose pods never wait.
	Min int
	// Total is how many members are expected, at least Min. No decision reads it.
	Total       int
	Mode        Mode
	MatchPolicy MatchPolicy
	// Timeout is the longest that a member waits at Permit, at most MaxTimeout.
	Timeout time.Duration
	// Group is the gangs that start together, sorted, this one included.
	Group []ID
	// Native is set for Kubernetes' own PodGroup. A scheduler with the
	// GenericWorkload feature gate enabled gates these pods itself.
	Native bool
	// EvictTogether reports that the members may only be evicted all together.
	EvictTogether bool
	// Warnings lists the declared settings that are not applied.
	Warnings []string
}

// areDeclarationsEquivalent reports whether a and b have equal scheduling settings. It ignores
// Native, EvictTogether and Warnings, and compares Total although no decision reads it.
func areDeclarationsEquivalent(a, b *gangDeclaration) bool {
	return a == b || a != nil && b != nil && a.Min == b.Min && a.Total == b.Total && a.Mode == b.Mode &&
		a.MatchPolicy == b.MatchPolicy && a.Timeout == b.Timeout && a.groupKey == b.groupKey &&
		slices.Equal(a.minResources, b.minResources)
}

// getGangName returns the name of the gang of pod, or "", and whether a PodGroup
// object provides the gang's settings.
func getGangName(pod *corev1.Pod) (name string, usesPodGroup bool) {
	if group := pod.Spec.SchedulingGroup; group != nil && group.PodGroupName != nil {
		name = *group.PodGroupName
	}
	if name = cmp.Or(name, pod.Labels[LabelPodGroup], pod.Labels[LabelPluginsPodGroup]); name != "" {
		return name, true
	}
	return cmp.Or(pod.Labels[LabelName], pod.Annotations[AnnotationName]), false
}

// IDOf returns the gang that a pod belongs to, if any.
func IDOf(pod *corev1.Pod) (ID, bool) {
	name, _ := getGangName(pod)
	return ID{Namespace: pod.Namespace, Name: name}, name != ""
}

// SettingsOf returns the gang settings that pod declares, or nil if it declares
// no valid minimum. The error lists every invalid value. Those fields have their
// defaults in the result, for a caller that continues despite the error; the
// ledger itself rejects such a pod.
func (l *Ledger) SettingsOf(pod *corev1.Pod) (*Settings, error) {
	name, usesPodGroup := getGangName(pod)
	if name == "" || usesPodGroup {
		return nil, nil
	}
	r := l.newSettingsParser(ID{Namespace: pod.Namespace, Name: name}, &pod.ObjectMeta)
	if text, ok := pod.Labels[LabelMinAvailable]; ok {
		r.Min = r.parseCount(text, "labels", LabelMinAvailable, 1)
	} else if text, ok := pod.Annotations[AnnotationMinAvailable]; ok {
		r.Min = r.parseCount(text, "annotations", AnnotationMinAvailable, 1)
	}
	if text := pod.Annotations[AnnotationWaitingTime]; text != "" {
		timeout, err := time.ParseDuration(text)
		if err != nil {
			r.addInvalidAnnotationError(AnnotationWaitingTime, "must be a duration such as 30s")
		}
		r.setClampedTimeoutIfPositive(timeout)
	}
	r.readCommonAnnotations()
	if r.Min == 0 {
		return nil, r.aggregateErrors("pod", pod)
	}
	return &r.Settings, r.aggregateErrors("pod", pod)
}

func (l *Ledger) readPodGroup(pg *PodGroup) (*gangDeclaration, error) {
	r, spec := l.newSettingsParser(ID{Namespace: pg.Namespace, Name: pg.Name}, &pg.ObjectMeta), field.NewPath("spec")
	r.setAndValidateMin(pg.Spec.MinMember, spec.Child("minMember"))
	if seconds := pg.Spec.ScheduleTimeoutSeconds; seconds != nil {
		r.setClampedTimeoutIfPositive(time.Duration(*seconds) * time.Second)
	}
	r.readCommonAnnotations()
	d := newDeclaration(&r.Settings)
	var err error
	d.minResources, err = resources.NewList(pg.Spec.MinResources)
	if err != nil {
		r.errs = append(r.errs, apis.NewMalformedError(spec.Child("minResources"), err))
	}
	return d, r.aggregateErrors("PodGroup", pg)
}

func (l *Ledger) readNativePodGroup(pg *schedulingv1beta1.PodGroup) (*gangDeclaration, error) {
	r, spec := l.newSettingsParser(ID{Namespace: pg.Namespace, Name: pg.Name}, &pg.ObjectMeta), &pg.Spec
	r.Native = true
	r.MatchPolicy = WaitingAndRunning
	r.Timeout = nativePodGroupWaitTimeout
	r.Warnings = nil
	r.EvictTogether = spec.DisruptionMode != nil && spec.DisruptionMode.All != nil
	policy, path := spec.SchedulingPolicy, field.NewPath("spec", "schedulingPolicy")
	if (policy.Gang == nil) == (policy.Basic == nil) {
		r.errs = append(r.errs, field.Required(path, "exactly one of basic and gang"))
	} else if policy.Gang != nil {
		r.setAndValidateMin(policy.Gang.MinCount, path.Child("gang", "minCount"))
	}
	r.Total = r.Min
	return newDeclaration(&r.Settings), r.aggregateErrors("PodGroup", pg)
}

// A settingsParser builds Settings and collects validation errors.
type settingsParser struct {
	Settings
	annotations map[string]string
	errs        field.ErrorList
}

func (l *Ledger) newSettingsParser(id ID, meta *metav1.ObjectMeta) *settingsParser {
	r := &settingsParser{
		Settings:    Settings{Mode: Strict, MatchPolicy: l.defaultPolicy, Group: []ID{id}},
		annotations: meta.Annotations,
	}
	r.setClampedTimeoutIfPositive(l.defaultTimeout)
	return r
}

func (r *settingsParser) aggregateErrors(kind string, obj metav1.Object) error {
	if len(r.errs) == 0 {
		return nil
	}
	return fmt.Errorf("%s %s/%s: %w", kind, obj.GetNamespace(), obj.GetName(), r.errs.ToAggregate())
}

func (r *settingsParser) addInvalidAnnotationError(key, detail string) {
	r.errs = append(r.errs, field.Invalid(apis.NewAnnotationPath(key), r.annotations[key], detail))
}

// parseCount parses text as an int32 of at least minValue. Otherwise it records
// an error and returns 0.
func (r *settingsParser) parseCount(text, metadataField, key string, minValue int64) int {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < minValue {
		r.errs = append(r.errs, field.Invalid(field.NewPath("metadata", metadataField).Key(key), text,
			fmt.Sprintf("must be a 32-bit integer of at least %d", minValue)))
		return 0
	}
	return int(n)
}

func (r *settingsParser) setAndValidateMin(n int32, path *field.Path) {
	r.Min = int(n)
	if n < 1 {
		r.errs = append(r.errs, field.Invalid(path, n, "must be at least 1"))
	}
}

func (r *settingsParser) setClampedTimeoutIfPositive(timeout time.Duration) {
	if timeout <= 0 {
		return
	}
	r.Timeout, r.Warnings = min(timeout, MaxTimeout), nil
	if timeout > MaxTimeout {
		r.Warnings = []string{fmt.Sprintf("the timeout of %v is reduced to kube-scheduler's limit of %v", timeout, MaxTimeout)}
	}
}

// readCommonAnnotations reads the annotations that pods and PodGroups share.
func (r *settingsParser) readCommonAnnotations() {
	r.Total = r.Min
	if text := r.annotations[AnnotationTotalNumber]; text != "" {
		r.Total = max(r.Min, r.parseCount(text, "annotations", AnnotationTotalNumber, 0))
	}
	switch mode := Mode(r.annotations[AnnotationMode]); mode {
	case "":
	case Strict, NonStrict:
		r.Mode = mode
	default:
		r.addInvalidAnnotationError(AnnotationMode, "must be Strict or NonStrict")
	}
	key := AnnotationMatchPolicy
	if r.annotations[key] == "" {
		key = annotationOldMatchPolicy
	}
	if policy := MatchPolicy(r.annotations[key]); slices.Contains(matchPolicies, policy) {
		r.MatchPolicy = policy
	} else if policy != "" {
		r.addInvalidAnnotationError(key, "must be once-satisfied, waiting-and-running or only-waiting")
	}
	if text := r.annotations[AnnotationGroups]; text != "" {
		r.readGroupsAnnotation(text)
	}
}

func (r *settingsParser) readGroupsAnnotation(text string) {
	var names []string
	ok, group := json.Unmarshal([]byte(text), &names) == nil, r.Group
	for _, qualifiedName := range names {
		namespace, name, _ := strings.Cut(qualifiedName, "/")
		ok = ok && namespace != "" && name != ""
		group = append(group, ID{Namespace: namespace, Name: name})
	}
	if !ok {
		r.addInvalidAnnotationError(AnnotationGroups, `must be a JSON array of "namespace/name"`)
		return
	}
	slices.SortFunc(group, compareIDs)
	r.Group = slices.Compact(group)
}
