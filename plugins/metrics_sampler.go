package plugins

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"
	metricsapi "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/placement"
)

// metricsSamplePeriod equals the metric resolution in metrics-server's default manifest.
const metricsSamplePeriod = 15 * time.Second

// A metricsSampler builds NodeMetric objects from metrics.k8s.io for the nodes that have
// no node agent. Such a node counts as unmeasured once its samples expire, so an outage of
// metrics-server rejects no node.
type metricsSampler struct {
	set                      *Set
	publishedNodeMetricCache *customResourceCache
	history                  *loadaware.History
	sampledNodes             sets.Set[string] // names of the nodes in history
	sampledPods              sets.Set[types.NamespacedName]
}

func startMetricsSampler(ctx context.Context, s *Set, r *enabledRule) {
	history, _ := loadaware.NewHistory() // the default windows are valid
	m := &metricsSampler{set: s, publishedNodeMetricCache: r.firstWatchCache, history: history, sampledNodes: sets.New[string]()}
	m.sampleMetricsAndLogError(ctx) // synchronously, so that no pod is scheduled without load data
	go func() {
		_ = wait.PollUntilContextCancel(ctx, metricsSamplePeriod, false, func(ctx context.Context) (bool, error) {
			m.sampleMetricsAndLogError(ctx)
			return false, nil
		})
	}()
}

func (m *metricsSampler) sampleMetricsAndLogError(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, metricsSamplePeriod)
	defer cancel()
	if err := m.sampleMetrics(ctx); err != nil && !apierrors.IsNotFound(err) {
		klog.FromContext(ctx).Error(err, "Cannot read metrics.k8s.io")
	}
}

func (m *metricsSampler) sampleMetrics(ctx context.Context) error {
	fork := m.set.forkCluster()
	m.removeDeletedNodes(fork)
	var nodesWithoutPublishedMetric []*placement.Node
	for node := range fork.Nodes() {
		if !m.hasPublishedNodeMetric(node.Name()) {
			nodesWithoutPublishedMetric = append(nodesWithoutPublishedMetric, node)
		}
	}
	if len(nodesWithoutPublishedMetric) == 0 {
		return nil
	}
	err := forEachSample(ctx, m.set.Client, "nodes", func(sample *metricsapi.NodeMetrics) error {
		m.sampledNodes.Insert(sample.Name)
		return m.history.AddNodeMetrics(sample)
	})
	if apierrors.IsNotFound(err) {
		return err
	}
	// Node samples are sufficient for a NodeMetric if pod samples are unavailable.
	if podErr := m.samplePods(ctx); !apierrors.IsNotFound(podErr) {
		err = errors.Join(err, podErr)
	}
	for _, node := range nodesWithoutPublishedMetric {
		err = errors.Join(err, m.updateNodeMetric(node))
	}
	return err
}

func (m *metricsSampler) samplePods(ctx context.Context) error {
	seen := sets.New[types.NamespacedName]()
	err := forEachSample(ctx, m.set.Client, "pods", func(sample *metricsapi.PodMetrics) error {
		seen.Insert(types.NamespacedName{Namespace: sample.Namespace, Name: sample.Name})
		return m.history.AddPodMetrics(sample)
	})
	for pod := range m.sampledPods.Difference(seen) {
		m.history.RemovePod(pod)
	}
	m.sampledPods = seen
	return err
}

func (m *metricsSampler) updateNodeMetric(node *placement.Node) error {
	if nodeMetric := m.history.NodeMetric(node.Name(), toPodObjects(node.Pods())); nodeMetric != nil && !m.hasPublishedNodeMetric(node.Name()) {
		return m.set.setObject(nodeMetric)
	}
	return nil
}

func (m *metricsSampler) removeDeletedNodes(c *placement.Cluster) {
	for name := range m.sampledNodes {
		if c.Node(name) != nil {
			continue
		}
		m.sampledNodes.Delete(name)
		m.history.RemoveNode(name)
		if !m.hasPublishedNodeMetric(name) {
			m.set.removeObject(&loadaware.NodeMetric{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
	}
}

func (m *metricsSampler) hasPublishedNodeMetric(node string) bool {
	_, found, _ := m.publishedNodeMetricCache.informers[0].GetStore().GetByKey(node)
	return found
}

// forEachSample lists resource in metrics.k8s.io, which does not support watches, and
// calls add for each item. It continues after an invalid sample, and returns the joined
// errors.
func forEachSample[T any](ctx context.Context, client dynamic.Interface, resource string, add func(*T) error) error {
	list, err := client.Resource(metricsapi.SchemeGroupVersion.WithResource(resource)).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var errs []error
	for _, item := range list.Items {
		sample := new(T)
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, sample)
		if err == nil {
			err = add(sample)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
