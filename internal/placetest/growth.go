package placetest

import (
	"fmt"
	"maps"
	"math/rand/v2"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/reservation"
)

// A ScalabilityScenario is a workload with one pod for each node, for which a search that evaluates
// all nodes for each pod takes quadratic time.
type ScalabilityScenario struct {
	Name         string
	constrainPod podConstrainer
}

// A podConstrainer edits the pod with the given index and its node, and returns other objects that it needs.
type podConstrainer func(pod *corev1.Pod, index int, node *corev1.Node) []runtime.Object

// ScalabilityScenarios has one scenario for each kind of constraint.
var ScalabilityScenarios = []ScalabilityScenario{
	{"unconstrained", newSpecConstrainer(func(int, string) string { return "priority: 0" })},
	{"nodeName", newSpecConstrainer(func(_ int, node string) string { return "nodeName: " + node })},
	{"matchFields", newSpecConstrainer(func(_ int, node string) string {
		return formatNodeAffinity("matchFields: [{key: metadata.name, operator: In, values: [" + node + "]}]")
	})},
	{"hostnameAffinity", newSpecConstrainer(func(_ int, node string) string {
		return formatNodeAffinity("matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [" + node + ", absent]}]")
	})},
	{"hostnameSelector", newSpecConstrainer(func(_ int, node string) string { return "nodeSelector: {kubernetes.io/hostname: " + node + "}" })},
	{"preferredNode", newSpecConstrainer(func(_ int, node string) string {
		return "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: " +
			"{matchFields: [{key: metadata.name, operator: In, values: [" + node + "]}]}}]}}"
	})},
	{"excludedNodes", newSpecConstrainer(func(index int, node string) string {
		return formatNodeAffinity(fmt.Sprintf("matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [%s, node-%05d]}]", node, index%8))
	})},
	{"avoidedNode", newSpecConstrainer(func(index int, node string) string {
		return fmt.Sprintf("affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchFields: "+
			"[{key: metadata.name, operator: NotIn, values: [%s]}, {key: metadata.name, operator: NotIn, values: [node-%05d]}]}}]}}", node, index%8)
	})},
	{"unschedulable", func(pod *corev1.Pod, index int, _ *corev1.Node) []runtime.Object {
		if index%5 == 0 {
			pod.Spec.Containers[0].Resources.Requests = ParseResources("cpu=65")
		}
		return nil
	}},
	{"spread", newSpecConstrainer(func(int, string) string { return formatHostnameAndZoneSpread("app: a", "zone") })},
	{"spreadContiguousZones", newSpecConstrainer(func(int, string) string { return formatHostnameAndZoneSpread("app: a", "block") })},
	{"spreadPerWorkload", newSpecConstrainer(func(index int, _ string) string {
		return formatHostnameAndZoneSpread(formatWorkloadSelector(index), "zone")
	})},
	{"antiAffinity", newSpecConstrainer(func(int, string) string { return formatHostnamePodAffinity("podAntiAffinity", "app: a") })},
	{"antiAffinityPerWorkload", newSpecConstrainer(func(index int, _ string) string {
		return formatHostnamePodAffinity("podAntiAffinity", formatWorkloadSelector(index))
	})},
	{"affinityPerWorkload", newSpecConstrainer(func(index int, _ string) string {
		return formatHostnamePodAffinity("podAffinity", formatWorkloadSelector(index))
	})},
	{"antiAffinityPerNamespace", newNamespacePerWorkloadConstrainer(formatHostnamePodAffinity("podAntiAffinity", "app: a"))},
	{"spreadPerNamespace", newNamespacePerWorkloadConstrainer(formatHostnameAndZoneSpread("app: a", "zone"))},
	{"reservedGPUShare", reserveGPUShare},
	{"reservedClaim", reserveDRADevice},
	{"localVolume", newVolumeAffinityConstrainer(corev1.LabelHostname)},
	{"zonalVolume", newVolumeAffinityConstrainer("zone")},
	{"allocatedClaim", addClaimAllocatedOnNode},
	{"claimBesideMultiNodePools", newRackDeviceConstrainer(false)},
	{"claimForMultiNodeDevice", newRackDeviceConstrainer(true)},
	{"pendingReservationPerPod", newPendingReservationConstrainer(newReservationConstrainer("replica", false))},
	{"pendingGPUShareReservation", newPendingReservationConstrainer(reserveGPUShare)},
	{"reservationPerPod", newReservationConstrainer("replica", false)},
	{"requiredReservationPerPod", newReservationConstrainer("replica", true)},
	{"reservationsWithSharedOwner", newReservationConstrainer("app", false)},
}

// replicasPerWorkload is the number of consecutive pods with the same "workload" label.
const replicasPerWorkload = 10

// NewCluster returns nodeCount nodes of three sizes with the objects that the pods need, and
// nodeCount pending pods. Some nodes are tainted or too small for a pod. The label "zone" is
// random, and "block" is equal for a range of names.
func (s ScalabilityScenario) NewCluster(nodeCount int, seed uint64) (objects []runtime.Object, pendingPods []*corev1.Pod) {
	rng := rand.New(rand.NewPCG(seed, 1))
	nodes := make([]*corev1.Node, nodeCount)
	for i := range nodes {
		nodes[i] = NewNode(fmt.Sprintf("node-%05d", i), fmt.Sprintf("cpu=%d,memory=64Gi", 16<<rng.IntN(3)), fmt.Sprint("zone=z", rng.IntN(3)), fmt.Sprint("block=b", 3*i/nodeCount))
		switch rng.IntN(40) {
		case 0:
			nodes[i].Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
		case 1:
			nodes[i].Status.Allocatable[corev1.ResourceCPU] = ParseResources("cpu=500m")[corev1.ResourceCPU]
		case 2, 3:
			nodes[i].Spec.Taints = []corev1.Taint{{Key: "spot", Effect: corev1.TaintEffectPreferNoSchedule}}
		}
		objects = append(objects, nodes[i])
	}
	for i, nodeIndex := range rng.Perm(nodeCount) {
		pod := NewPod(fmt.Sprint("pod-", i), "cpu=1,memory=1Gi", WithLabels(fmt.Sprintf("app=a,workload=w%d,replica=r%d", i/replicasPerWorkload, i)))
		objects = append(objects, s.constrainPod(pod, i, nodes[nodeIndex])...)
		pendingPods = append(pendingPods, pod)
	}
	return objects, pendingPods
}

func newSpecConstrainer(formatSpec func(index int, node string) string) podConstrainer {
	return func(pod *corev1.Pod, index int, node *corev1.Node) []runtime.Object {
		WithSpec(formatSpec(index, node.Name))(pod)
		return nil
	}
}

// newNamespacePerWorkloadConstrainer puts each workload in its own namespace, with equal labels and specs.
func newNamespacePerWorkloadConstrainer(spec string) podConstrainer {
	return func(pod *corev1.Pod, index int, _ *corev1.Node) []runtime.Object {
		pod.Namespace = fmt.Sprint("namespace-", index/replicasPerWorkload)
		WithSpec(spec)(pod)
		return nil
	}
}

func formatWorkloadSelector(index int) string {
	return fmt.Sprint("app: a, workload: w", index/replicasPerWorkload)
}

func formatNodeAffinity(term string) string {
	return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{" + term + "}]}}}"
}

func formatHostnameAndZoneSpread(matchLabels, zoneKey string) string {
	common := "maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {" + matchLabels + "}}"
	return fmt.Sprintf("topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, %s}, {topologyKey: %s, %[1]s}]", common, zoneKey)
}

func formatHostnamePodAffinity(affinityFieldName, matchLabels string) string {
	return fmt.Sprintf("affinity: {%s: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {%s}}}]}}", affinityFieldName, matchLabels)
}

// newReservationConstrainer gives each pod's node a reservation for the pods that share its ownerLabel.
func newReservationConstrainer(ownerLabel string, requiresReservation bool) podConstrainer {
	return func(pod *corev1.Pod, _ int, node *corev1.Node) []runtime.Object {
		if requiresReservation {
			pod.Annotations = map[string]string{reservation.AnnotationAffinity: "{}"}
		}
		reserved := &reservation.Reservation{Name: node.Name, UID: types.UID(node.Name)}
		reserved.Spec.Template = &corev1.PodTemplateSpec{Namespace: pod.Namespace, Spec: corev1.PodSpec{Containers: pod.Spec.Containers, ResourceClaims: pod.Spec.ResourceClaims}}
		reserved.Spec.Owners = []reservation.Owner{{LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{ownerLabel: pod.Labels[ownerLabel]}}}}
		reserved.Status = reservation.ReservationStatus{Phase: reservation.PhaseAvailable, NodeName: node.Name, Allocatable: pod.Spec.Containers[0].Resources.Requests}
		return []runtime.Object{reserved}
	}
}

// reserveGPUShare gives node one GPU, of which most is reserved for pod.
func reserveGPUShare(pod *corev1.Pod, index int, node *corev1.Node) []runtime.Object {
	pod.Spec.Containers[0].Resources.Requests = ParseResources("cpu=1,koordinator.sh/gpu=60")
	maps.Copy(node.Status.Allocatable, ParseResources("koordinator.sh/gpu=100"))
	device := DecodeObject[deviceshare.Device]("metadata: {name: " + node.Name + "}, spec: {devices: [{type: gpu, minor: 0, health: true, " +
		"resources: {koordinator.sh/gpu-core: 100, koordinator.sh/gpu-memory-ratio: 100, koordinator.sh/gpu-memory: 80Gi}}]}")
	return append(newReservationConstrainer("replica", false)(pod, index, node), device)
}

// reserveDRADevice gives node one or two DRA devices, of which one is reserved for pod.
func reserveDRADevice(pod *corev1.Pod, index int, node *corev1.Node) []runtime.Object {
	WithGPUClaimTemplate()(pod)
	objects := append(newReservationConstrainer("replica", false)(pod, index, node), NewGPUSlice(node.Name, 1+index%8/7))
	if index == 0 {
		objects = append(objects, NewGPUClass(), NewGPUClaimTemplate(pod.Namespace, 1))
	}
	return objects
}

// newRackDeviceConstrainer gives pod a claim for a GPU, of which half of the nodes have three. Each
// rack has a pool of network devices, and if requestsNetworkDevice is true the claim needs one too.
func newRackDeviceConstrainer(requestsNetworkDevice bool) podConstrainer {
	const nodesPerRack, networkDriver = 10, "network.example.com"
	newClassForDriver := func(driver string) *resourceapi.DeviceClass {
		return DecodeObject[resourceapi.DeviceClass](fmt.Sprintf(`metadata: {name: %s}, spec: {selectors: [{cel: {expression: 'device.driver == "%[1]s"'}}]}`, driver))
	}
	return func(pod *corev1.Pod, index int, node *corev1.Node) (objects []runtime.Object) {
		WithGPUClaimTemplate()(pod)
		rack := fmt.Sprint("rack-", index/nodesPerRack)
		node.Labels["rack"] = rack
		if index%2 == 0 {
			objects = append(objects, NewGPUSlice(node.Name, 3))
		}
		if index%nodesPerRack == 0 {
			slice := NewGPUSlice(rack, 6+index/nodesPerRack%3*6)
			slice.Spec.Driver = networkDriver
			slice.Spec.NodeName = nil
			slice.Spec.NodeSelector = newLabelNodeSelector("rack", rack)
			objects = append(objects, slice)
		}
		if index > 0 {
			return objects
		}
		template := NewGPUClaimTemplate(pod.Namespace, 1)
		if requests := &template.Spec.Spec.Devices.Requests; requestsNetworkDevice {
			*requests = append(*requests, resourceapi.DeviceRequest{Name: "network", Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: networkDriver}})
		}
		return append(objects, newClassForDriver(GPUDriver), newClassForDriver(networkDriver), template)
	}
}

func newLabelNodeSelector(key, value string) *corev1.NodeSelector {
	requirement := corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{requirement}}}}
}

// newPendingReservationConstrainer makes the reservation that reservationConstrainer returns first pending.
func newPendingReservationConstrainer(reservationConstrainer podConstrainer) podConstrainer {
	return func(pod *corev1.Pod, index int, node *corev1.Node) []runtime.Object {
		objects := reservationConstrainer(pod, index, node)
		objects[0].(*reservation.Reservation).Status = reservation.ReservationStatus{}
		return objects
	}
}

// newVolumeAffinityConstrainer gives each pod a volume for the nodes that share labelKey with its node.
func newVolumeAffinityConstrainer(labelKey string) podConstrainer {
	return func(pod *corev1.Pod, _ int, node *corev1.Node) []runtime.Object {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name}}}
		selector := newLabelNodeSelector(labelKey, node.Labels[labelKey])
		return []runtime.Object{
			&corev1.PersistentVolume{Name: pod.Name, Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: selector}}},
			&corev1.PersistentVolumeClaim{Namespace: pod.Namespace, Name: pod.Name, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: pod.Name}},
		}
	}
}

// addClaimAllocatedOnNode gives pod a claim that is allocated on node.
func addClaimAllocatedOnNode(pod *corev1.Pod, index int, node *corev1.Node) []runtime.Object {
	pod.Spec.NodeName = node.Name
	claim := NewAllocatedClaimAndAddToPods("gpu-0", pod)
	pod.Spec.NodeName = ""
	claim.Status.ReservedFor = nil
	objects := []runtime.Object{NewGPUSlice(node.Name, 1), claim}
	if index == 0 {
		objects = append(objects, NewGPUClass())
	}
	return objects
}
