package manifest

import (
	"cmp"
	"errors"
	"regexp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/document"
)

var workloadKinds = []kindDecoder{
	newKindDecoder(appsv1.SchemeGroupVersion, namespaced, func(d *appsv1.Deployment) field.ErrorList {
		return defaultAndValidateReplicaSpec(&d.Spec.Replicas, d.Spec.Selector, &d.Spec.Template)
	}),
	newKindDecoder(appsv1.SchemeGroupVersion, namespaced, func(r *appsv1.ReplicaSet) field.ErrorList {
		return defaultAndValidateReplicaSpec(&r.Spec.Replicas, r.Spec.Selector, &r.Spec.Template)
	}),
	newKindDecoder(appsv1.SchemeGroupVersion, namespaced, func(s *appsv1.StatefulSet) field.ErrorList {
		return defaultAndValidateReplicaSpec(&s.Spec.Replicas, s.Spec.Selector, &s.Spec.Template)
	}),
	newKindDecoder(batchv1.SchemeGroupVersion, namespaced, func(job *batchv1.Job) field.ErrorList {
		return defaultAndValidateJobSpec(&job.Spec, batchv1.NonIndexedCompletion, field.NewPath("spec"))
	}),
	newKindDecoder(schema.GroupVersion{Group: "jobset.x-k8s.io", Version: "v1alpha2"}, namespaced, defaultAndValidateJobSet),
	newKindDecoder(schema.GroupVersion{Group: "leaderworkerset.x-k8s.io", Version: "v1"}, namespaced, defaultAndValidateLeaderWorkerSet),
}

func defaultAndValidateReplicaSpec(replicas **int32, selector *metav1.LabelSelector, template *corev1.PodTemplateSpec) field.ErrorList {
	path := field.NewPath("spec")
	errs := defaultToOneAndValidateCount(replicas, 0, path.Child("replicas"))
	if _, err := metav1.LabelSelectorAsSelector(selector); err != nil {
		errs = append(errs, field.Invalid(path.Child("selector"), field.OmitValueType{}, err.Error()))
	}
	return append(errs, defaultAndValidatePodTemplate(template, path.Child("template"))...)
}

func defaultAndValidateJobSpec(spec *batchv1.JobSpec, defaultMode batchv1.CompletionMode, path *field.Path) field.ErrorList {
	if spec.Completions == nil && spec.Parallelism == nil {
		spec.Completions = new(int32(1))
	}
	spec.CompletionMode = cmp.Or(spec.CompletionMode, &defaultMode)
	errs := slices.Concat(
		defaultToOneAndValidateCount(&spec.Parallelism, 0, path.Child("parallelism")),
		validateOneOf(*spec.CompletionMode, path.Child("completionMode"), batchv1.NonIndexedCompletion, batchv1.IndexedCompletion),
		defaultAndValidatePodTemplate(&spec.Template, path.Child("template")),
	)
	if spec.Completions != nil {
		errs = append(errs, defaultToOneAndValidateCount(&spec.Completions, 0, path.Child("completions"))...)
	}
	return errs
}

// defaultToOneAndValidateCount defaults *count to 1, and rejects a value below minimum.
func defaultToOneAndValidateCount(count **int32, minimum int32, path *field.Path) field.ErrorList {
	*count = cmp.Or(*count, new(int32(1)))
	switch {
	case **count >= minimum:
		return nil
	case minimum == 0:
		return field.ErrorList{field.Invalid(path, **count, "must not be negative")}
	}
	return field.ErrorList{field.Invalid(path, **count, "must be positive")}
}

// defaultAndValidatePodTemplate gives template the defaults of a pod.
func defaultAndValidatePodTemplate(template *corev1.PodTemplateSpec, path *field.Path) field.ErrorList {
	pod := corev1.Pod{Spec: template.Spec}
	errs := defaultAndValidatePod(&pod)
	for _, err := range errs {
		err.Field = path.String() + "." + err.Field
	}
	template.Spec = pod.Spec
	return errs
}

// containerListPattern matches the key of a pod spec's containers in JSON. It cannot
// match inside a string, whose quotes are escaped.
var containerListPattern = regexp.MustCompile(`"containers"\s*:\s*\[`)

// getIgnoredPodTemplateWarnings returns a warning if raw, whose kind is skipped, has a pod template.
func getIgnoredPodTemplateWarnings(raw document.UndecodedObject) []objectWarning {
	if raw.Kind == "ControllerRevision" || !containerListPattern.Match(raw.JSON) {
		return nil
	}
	return []objectWarning{{aggregationKey: "pod template", err: errors.New("its pod template is ignored: no pods are generated for this kind")}}
}
