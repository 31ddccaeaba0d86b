package manifest

import (
	schedulingv1alpha3 "k8s.io/api/scheduling/v1alpha3"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	metricsapi "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/gang/kueue"
	"github.com/kallot/kallot/gang/networktopology"
	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/overcommit"
	"github.com/kallot/kallot/overcommit/agent"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
)

var (
	nodeResourceTopologyKind = newKindDecoder[numa.NodeResourceTopology](numa.SchemeGroupVersion, clusterScoped, nil).markAsFullyControllerWritten()
	metricsV1GroupVersion    = schema.GroupVersion{Group: metricsapi.GroupName, Version: "v1"}

	compositePodGroupKind = newKindDecoder[gang.CompositePodGroup](gang.CompositeGroupVersion, namespaced, nil)
	kueueTopologyKind     = newKindDecoder[kueue.Topology](kueue.SchemeGroupVersion, clusterScoped, nil)
)

// ledgerValidatedKinds are not validated here. Their ledgers validate them, which limits the
// effect of an invalid object to one node or one group.
var ledgerValidatedKinds = []kindDecoder{
	newKindDecoder[quota.ElasticQuota](quota.SchemeGroupVersion, namespaced, nil),
	newKindDecoder[quota.ElasticQuota](quota.SchedulerPluginsGroupVersion, namespaced, nil),
	newKindDecoder[gang.PodGroup](gang.SchemeGroupVersion, namespaced, nil),
	newKindDecoder[gang.PodGroup](gang.SchedulerPluginsGroupVersion, namespaced, nil),
	newKindDecoder[schedulingv1beta1.PodGroup](schedulingv1beta1.SchemeGroupVersion, namespaced, nil),
	compositePodGroupKind.withVersion(schedulingv1beta1.SchemeGroupVersion),
	compositePodGroupKind.withVersion(schedulingv1alpha3.SchemeGroupVersion),
	newKindDecoder[networktopology.ClusterNetworkTopology](networktopology.SchemeGroupVersion, clusterScoped, nil),
	kueueTopologyKind,
	kueueTopologyKind.withVersion(kueue.V1Beta1GroupVersion),
	newKindDecoder[reservation.Reservation](reservation.SchemeGroupVersion, clusterScoped, nil),
	newKindDecoder[deviceshare.Device](deviceshare.SchemeGroupVersion, clusterScoped, nil),
	nodeResourceTopologyKind,
	nodeResourceTopologyKind.withVersion(numa.V1Alpha2GroupVersion),
	newKindDecoder[loadaware.NodeMetric](loadaware.SchemeGroupVersion, clusterScoped, nil),
	newKindDecoder[metricsapi.NodeMetrics](metricsapi.SchemeGroupVersion, clusterScoped, nil).markAsFullyControllerWritten(),
	newKindDecoder[metricsapi.NodeMetrics](metricsV1GroupVersion, clusterScoped, nil).markAsFullyControllerWritten(),
	newKindDecoder[metricsapi.PodMetrics](metricsapi.SchemeGroupVersion, namespaced, nil).markAsFullyControllerWritten(),
	newKindDecoder[metricsapi.PodMetrics](metricsV1GroupVersion, namespaced, nil).markAsFullyControllerWritten(),
	newKindDecoder[overcommit.NodeOvercommitConfig](overcommit.SchemeGroupVersion, clusterScoped, nil),
	newKindDecoder[agent.CustomNodeResource](agent.SchemeGroupVersion, clusterScoped, nil),
}
