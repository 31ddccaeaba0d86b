//go:build !kube137

package gang

import schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"

// CompositePodGroup is Kubernetes' group of groups, in its newest version in 1.38.
type CompositePodGroup = schedulingv1beta1.CompositePodGroup

// CompositeGroupVersion is the API version of CompositePodGroup.
var CompositeGroupVersion = schedulingv1beta1.SchemeGroupVersion
