package config

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// SchemeGroupVersion is the apiVersion of every kind here: kube-scheduler's own.
var SchemeGroupVersion = schema.GroupVersion{Group: "kubescheduler.config.k8s.io", Version: "v1"}

// pluginArgs is the interface that the six kinds implement.
type pluginArgs interface {
	runtime.Object
	Default()
	Validate() error
}

// AddToScheme registers the six kinds and their defaults. One type serves as
// both the v1 and the internal version, so kube-scheduler's decoder, which
// converts from one to the other, needs nothing more.
func AddToScheme(scheme *runtime.Scheme) error {
	internal := schema.GroupVersion{Group: SchemeGroupVersion.Group, Version: runtime.APIVersionInternal}
	for _, kind := range []pluginArgs{
		&LoadAwareSchedulingArgs{}, &NodeNUMAResourceArgs{}, &DeviceShareArgs{},
		&ElasticQuotaArgs{}, &CoschedulingArgs{}, &ReservationArgs{},
	} {
		scheme.AddKnownTypes(SchemeGroupVersion, kind)
		scheme.AddKnownTypes(internal, kind)
		scheme.AddTypeDefaultingFunc(kind, func(object any) { object.(pluginArgs).Default() })
	}
	return nil
}
