package placement

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/resources"
)

// Load sets the time, adds objects to the cluster and validates it. It returns the
// pending pods in input order, for [Simulator.Place], which reports their errors. Like
// the API server, it sets a missing spec.priority from the pod's PriorityClass, and an
// unknown class is an error of Load.
//
// It continues after an invalid object, and returns all errors joined.
func (c *Cluster) Load(objects []runtime.Object, now time.Time) (pending []*corev1.Pod, err error) {
	c.Advance(now)
	classes := indexPriorityClasses(objects)
	var errs []error
	var terminalPods []*corev1.Pod
	for i, obj := range objects {
		if isNil(obj) {
			errs = append(errs, fmt.Errorf("objects[%d] is nil", i))
			continue
		}
		pod, isPod := obj.(*corev1.Pod)
		if !isPod {
			errs = append(errs, c.Set(classes.resolveGroupPriority(obj)))
			continue
		}
		pod, err := classes.resolvePriority(pod)
		errs = append(errs, err)
		switch {
		case resources.IsPodTerminal(pod):
			terminalPods = append(terminalPods, pod)
		case pod.Spec.NodeName != "":
			errs = append(errs, c.Set(pod))
		case pod.DeletionTimestamp == nil:
			pending = append(pending, pod)
		}
	}
	for _, pod := range terminalPods { // last, so that their claims are deallocated regardless of input order
		errs = append(errs, c.Set(pod))
	}
	c.Advance(now)
	return pending, errors.Join(append(errs, c.Validate())...)
}

// priorityClassesByName maps names to classes, and "" to the global default.
type priorityClassesByName map[string]*schedulingv1.PriorityClass

func indexPriorityClasses(objects []runtime.Object) priorityClassesByName {
	classes := priorityClassesByName{
		"system-cluster-critical": {Value: 2_000_000_000},
		"system-node-critical":    {Value: 2_000_001_000},
	}
	for _, obj := range objects {
		if class, ok := obj.(*schedulingv1.PriorityClass); ok && class != nil {
			classes[class.Name] = class
			if other := classes[""]; class.GlobalDefault && (other == nil || class.Value < other.Value) {
				classes[""] = class
			}
		}
	}
	return classes
}

func (classes priorityClassesByName) resolvePriority(pod *corev1.Pod) (*corev1.Pod, error) {
	class := classes[pod.Spec.PriorityClassName]
	switch {
	case pod.Spec.Priority != nil || class == nil && pod.Spec.PriorityClassName == "":
		return pod, nil
	case class == nil:
		return pod, newPodError(pod, "spec.priorityClassName: there is no PriorityClass %q, and no spec.priority", pod.Spec.PriorityClassName)
	}
	podWithPriority := *pod
	podWithPriority.Spec.Priority = new(class.Value)
	if pod.Spec.PreemptionPolicy == nil {
		podWithPriority.Spec.PreemptionPolicy = class.PreemptionPolicy
	}
	return &podWithPriority, nil
}
