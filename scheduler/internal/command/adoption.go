package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/plugins"
)

const (
	// singleAllocatorPolicyBindingName is the ValidatingAdmissionPolicyBinding in
	// deploy/single-allocator.yaml.
	singleAllocatorPolicyBindingName = "kallot-single-allocator"
	// routingTargetSchedulerName is the profile to which deploy/routing.yaml routes pods.
	routingTargetSchedulerName = "kallot"
)

// withDefaultSchedulerPodAdoption returns a factory that also calls adoptDefaultSchedulerClaimPods for the profile
// routingTargetSchedulerName.
func withDefaultSchedulerPodAdoption(factory plugins.PluginFactory) plugins.PluginFactory {
	return func(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		if handle.ProfileName() == routingTargetSchedulerName {
			if err := adoptDefaultSchedulerClaimPods(ctx, handle); err != nil {
				return nil, err
			}
		}
		return factory(ctx, args, handle)
	}
}

// adoptDefaultSchedulerClaimPods makes the profile of handle schedule the default scheduler's pods that need a
// claim allocation, if singleAllocatorPolicyBindingName exists. Those that were created before the
// routing policy would otherwise stay pending: the default scheduler may not allocate, and
// spec.schedulerName is immutable. The name is changed only in this process's pod informer.
func adoptDefaultSchedulerClaimPods(ctx context.Context, handle fwk.Handle) error {
	client := handle.ClientSet()
	_, err := client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get(ctx, singleAllocatorPolicyBindingName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		klog.FromContext(ctx).Info("Other schedulers may allocate the same devices; apply deploy/ and restart", "reason", apierrors.ReasonForError(err), "validatingAdmissionPolicyBinding", singleAllocatorPolicyBindingName)
		return nil
	}
	if err != nil {
		return fmt.Errorf("getting ValidatingAdmissionPolicyBinding %s: %w", singleAllocatorPolicyBindingName, err)
	}
	classes, err := client.ResourceV1().DeviceClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing DeviceClasses: %w", err)
	}
	classExtendedResourceNames := sets.New[corev1.ResourceName]()
	for _, class := range classes.Items {
		if name := class.Spec.ExtendedResourceName; name != nil {
			classExtendedResourceNames.Insert(corev1.ResourceName(*name))
		}
	}
	return handle.SharedInformerFactory().Core().V1().Pods().Informer().SetTransform(func(obj any) (any, error) {
		if pod, ok := obj.(*corev1.Pod); ok {
			pod.ManagedFields = nil // as in kube-scheduler's transform, which this one replaces
			if pod.Spec.SchedulerName == corev1.DefaultSchedulerName && needsClaim(pod, classExtendedResourceNames) {
				pod.Spec.SchedulerName = routingTargetSchedulerName
			}
		}
		return obj, nil
	})
}

// needsClaim reports whether pod has a claim, or requests the extended resource of a
// DeviceClass: its implicit one, or one of classExtendedResourceNames.
func needsClaim(pod *corev1.Pod, classExtendedResourceNames sets.Set[corev1.ResourceName]) bool {
	requestsClassResource := func(container corev1.Container) bool {
		for name := range container.Resources.Requests {
			if classExtendedResourceNames.Has(name) || strings.HasPrefix(string(name), resourceapi.ResourceDeviceClassPrefix) {
				return true
			}
		}
		return false
	}
	return len(pod.Spec.ResourceClaims) > 0 ||
		slices.ContainsFunc(pod.Spec.Containers, requestsClassResource) || slices.ContainsFunc(pod.Spec.InitContainers, requestsClassResource)
}
