package loadreference

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/loadaware"
)

// Now returns the current time for generated objects.
func Now() time.Time { return time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC) }

// Accelerator is a third resource that is generated with EdgeCases. It sorts before cpu.
const Accelerator corev1.ResourceName = "acme.example/accelerator"

// A Generator generates objects from a seed.
type Generator struct {
	*rand.Rand
	// EdgeCases adds annotations, other classes of pod, and reports with parts missing.
	EdgeCases bool
}

// NewGenerator returns a generator.
func NewGenerator(seed uint64, edgeCases bool) Generator {
	return Generator{rand.New(rand.NewPCG(seed, 0)), edgeCases}
}

func (g Generator) shouldAddCommonEdgeCase() bool { return g.EdgeCases && g.IntN(5) == 0 }

func (g Generator) shouldAddRareEdgeCase() bool { return g.EdgeCases && g.IntN(25) == 0 }

// newPastTime returns a time up to maxAgeSeconds before Now. It is a multiple of ten
// seconds, so that times are often equal.
func (g Generator) newPastTime(maxAgeSeconds int) metav1.Time {
	return metav1.NewTime(Now().Add(-time.Duration(g.IntN(maxAgeSeconds/10)) * 10 * time.Second))
}

func (g Generator) newResourceList(maxMilliCPU, maxMemoryBytes int64) corev1.ResourceList {
	list := resources.List{{Name: corev1.ResourceCPU, Amount: g.Int64N(maxMilliCPU)}, {Name: corev1.ResourceMemory, Amount: g.Int64N(maxMemoryBytes)}}
	if g.EdgeCases {
		list = append(list, resources.Entry{Name: Accelerator, Amount: g.Int64N(maxMilliCPU/100 + 1)})
	}
	if g.shouldAddCommonEdgeCase() {
		list = list[g.IntN(4):]
	}
	return list.ToResourceList()
}

func (g Generator) maybeSetEdgeCaseAnnotation(meta *metav1.ObjectMeta, key string, values ...string) {
	if g.shouldAddCommonEdgeCase() {
		metav1.SetMetaDataAnnotation(meta, key, values[g.IntN(len(values))])
	}
}

// Pod returns a pod bound to nodeName, or a pending pod if nodeName is empty.
func (g Generator) Pod(name, nodeName string) *corev1.Pod {
	requirements := corev1.ResourceRequirements{Requests: g.newResourceList(2000, 8<<30)}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)}}
	if g.shouldAddCommonEdgeCase() {
		requirements.Limits = g.newResourceList(4000, 16<<30)
	}
	if g.shouldAddCommonEdgeCase() {
		requirements.Requests["kubernetes.io/batch-cpu"] = resources.ToQuantity("", g.Int64N(2000), "DecimalSI")
	}
	if g.EdgeCases {
		pod.Spec.Priority = new(int32(g.IntN(10000)))
	}
	if g.shouldAddRareEdgeCase() {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet"}}
	}
	pod.Spec.NodeName, pod.Spec.Containers = nodeName, []corev1.Container{{Name: "main", Resources: requirements}}
	if g.shouldAddCommonEdgeCase() {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "unlimited"})
	}
	pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: g.newPastTime(600)},
		{Type: corev1.PodInitialized, Status: corev1.ConditionTrue, LastTransitionTime: g.newPastTime(600)},
	}
	if g.shouldAddCommonEdgeCase() {
		pod.Status.Conditions[1].Status = corev1.ConditionFalse
	}
	g.maybeSetEdgeCaseAnnotation(&pod.ObjectMeta, loadaware.AnnotationScalingFactors, `{"cpu":150}`, `{"memory":10,"`+string(Accelerator)+`":200}`, `{`)
	g.maybeSetEdgeCaseAnnotation(&pod.ObjectMeta, loadaware.AnnotationAfterScheduled, "0", "400", "-1", "soon")
	g.maybeSetEdgeCaseAnnotation(&pod.ObjectMeta, loadaware.AnnotationAfterInitialized, "0", "400", "-1", "soon")
	return pod
}

// Node returns a node of 16 to 96 CPUs, up to 70% utilized, with a report that lists
// most of its pods.
func (g Generator) Node(name string, podCount int) Node {
	cpuCount := 16 * (1 + g.Int64N(6))
	allocatable := resources.List{{Name: corev1.ResourceCPU, Amount: cpuCount * 1000}, {Name: corev1.ResourceMemory, Amount: cpuCount << 32}, {Name: corev1.ResourcePods, Amount: 110}}
	if g.EdgeCases && !g.shouldAddCommonEdgeCase() {
		allocatable = append(allocatable, resources.Entry{Name: Accelerator, Amount: cpuCount * 10})
	}
	n := Node{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{Allocatable: allocatable.ToResourceList()}}}
	g.maybeSetEdgeCaseAnnotation(&n.Node.ObjectMeta, loadaware.AnnotationRawAllocatable, `{"cpu":"16"}`, `{"cpu":0,"memory":"64Gi"}`, `[`)
	g.maybeSetEdgeCaseAnnotation(&n.Node.ObjectMeta, loadaware.AnnotationThresholds, `{"usageThresholds":{"memory":30}}`, `{"usageThresholds":{"cpu":0}}`,
		`{"prodUsageThresholds":{"cpu":10,"`+string(Accelerator)+`":10}}`, `{"prodUsageThresholds":{"other":10}}`, `no`,
		`{"aggregatedUsage":{"usageThresholds":{"cpu":40},"usageAggregationType":"p95","usageAggregatedDuration":"20m"}}`)
	for i := range podCount {
		n.Pods = append(n.Pods, g.Pod(fmt.Sprintf("%s-%d", name, i), name))
	}
	if !g.shouldAddRareEdgeCase() {
		n.Metric = g.newNodeMetric(n, cpuCount)
	}
	return n
}

func (g Generator) newNodeMetric(n Node, cpuCount int64) *loadaware.NodeMetric {
	newUsage := func() loadaware.ResourceMap {
		return loadaware.ResourceMap{Resources: g.newResourceList(cpuCount*700, cpuCount<<32*7/10)}
	}
	info := &loadaware.NodeMetricInfo{NodeUsage: newUsage(), SystemUsage: loadaware.ResourceMap{Resources: g.newResourceList(2000, 1<<30)}}
	m := &loadaware.NodeMetric{ObjectMeta: metav1.ObjectMeta{Name: n.Node.Name}, Status: loadaware.NodeMetricStatus{UpdateTime: new(g.newPastTime(60)), NodeMetric: info}}
	for _, window := range []time.Duration{30 * time.Minute, 5 * time.Minute, 10 * time.Minute} {
		if !g.shouldAddCommonEdgeCase() {
			info.AggregatedNodeUsages = append(info.AggregatedNodeUsages, loadaware.AggregatedUsage{
				Duration: metav1.Duration{Duration: window}, Usage: map[config.AggregationType]loadaware.ResourceMap{config.AggregationP95: newUsage()},
			})
		}
	}
	for _, pod := range n.Pods {
		entry := loadaware.PodMetricInfo{Namespace: pod.Namespace, Name: pod.Name, PodUsage: loadaware.ResourceMap{Resources: g.newResourceList(2000, 8<<30)}}
		if !g.shouldAddCommonEdgeCase() {
			entry.Priority = string(resources.PriorityClassProd)
		}
		if g.IntN(10) > 0 {
			m.Status.PodsMetric = append(m.Status.PodsMetric, entry)
		}
	}
	if g.shouldAddCommonEdgeCase() {
		m.Spec.CollectPolicy = &loadaware.NodeMetricCollectPolicy{ReportIntervalSeconds: new(int64(200))}
	}
	if g.shouldAddCommonEdgeCase() {
		m.Status.UpdateTime = []*metav1.Time{nil, new(g.newPastTime(300)), new(g.newPastTime(300))}[g.IntN(3)]
	}
	if g.shouldAddRareEdgeCase() {
		m.Status.NodeMetric = nil
	}
	return m
}

// AddToLedger adds the node, its report and its pods to ledger.
func (n Node) AddToLedger(ledger *loadaware.Ledger) error {
	err := ledger.SetNode(n.Node)
	if n.Metric != nil {
		err = errors.Join(err, ledger.SetNodeMetric(n.Metric))
	}
	for _, pod := range n.Pods {
		err = errors.Join(err, ledger.SetPod(pod, Now()))
	}
	return err
}
