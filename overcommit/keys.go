package overcommit

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/overcommit/agent"
)

const keyPrefix = "katalyst.kubewharf.io/"

// LabelPool is the node label that configs match.
const LabelPool = keyPrefix + "overcommit_node_pool"

// lastStatusBootIDAnnotation stores the boot ID of the last status passed to ScaleUpdate.
const lastStatusBootIDAnnotation = "kallot.github.io/scaled-boot-id"

// The two resources that are scaled, as indexes.
const (
	cpuIndex = iota
	memoryIndex
	scaledResourceCount
)

// resourceAnnotationKeys contains the name and the annotation keys of one scaled resource.
type resourceAnnotationKeys struct {
	resourceName                                                             corev1.ResourceName
	ratioAnnotation, realtimeRatioAnnotation                                 string    // on the node
	originalAmountAnnotationByStatusList, scaledAmountAnnotationByStatusList [2]string // on the node, in the order of getStatusLists
	agentReportRatioAnnotation                                               string    // on the agent's report
}

var annotationKeysByResource = [scaledResourceCount]resourceAnnotationKeys{
	cpuIndex:    newResourceAnnotationKeys(corev1.ResourceCPU, agent.AnnotationCPURatio),
	memoryIndex: newResourceAnnotationKeys(corev1.ResourceMemory, agent.AnnotationMemoryRatio),
}

func newResourceAnnotationKeys(name corev1.ResourceName, agentReportRatioAnnotation string) resourceAnnotationKeys {
	r := string(name)
	return resourceAnnotationKeys{
		resourceName:                         name,
		ratioAnnotation:                      keyPrefix + r + "_overcommit_ratio",
		realtimeRatioAnnotation:              keyPrefix + "realtime_" + r + "_overcommit_ratio",
		originalAmountAnnotationByStatusList: [2]string{keyPrefix + "original_allocatable_" + r, keyPrefix + "original_capacity_" + r},
		scaledAmountAnnotationByStatusList:   [2]string{keyPrefix + "overcommit_allocatable_" + r, keyPrefix + "overcommit_capacity_" + r},
		agentReportRatioAnnotation:           agentReportRatioAnnotation,
	}
}

// The two lists of a node's status that are scaled, as indexes.
const (
	allocatableIndex = iota
	capacityIndex
)

var statusPaths = [2]string{allocatableIndex: "status.allocatable", capacityIndex: "status.capacity"}

func getStatusLists(node *corev1.Node) [2]corev1.ResourceList {
	return [2]corev1.ResourceList{allocatableIndex: node.Status.Allocatable, capacityIndex: node.Status.Capacity}
}
