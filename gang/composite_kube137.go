//go:build kube137

package gang

import schedulingv1alpha3 "k8s.io/api/scheduling/v1alpha3"

// CompositePodGroup is Kubernetes' group of groups, in its newest version in 1.37.
type CompositePodGroup = schedulingv1alpha3.CompositePodGroup

// CompositeGroupVersion is the API version of CompositePodGroup.
var CompositeGroupVersion = schedulingv1alpha3.SchemeGroupVersion
