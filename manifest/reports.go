package manifest

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	metricsapi "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"github.com/kallot/kallot/loadaware"
)

// SampledReports returns, in order, a NodeMetric made from the metrics.k8s.io
// objects for each node that has a sample and no NodeMetric of its own.
func SampledReports(objects []runtime.Object) ([]*loadaware.NodeMetric, error) {
	history, err := loadaware.NewHistory()
	samples := Of[*metricsapi.NodeMetrics](objects)
	if err != nil || len(samples) == 0 {
		return nil, err
	}
	var errs []error
	hasNodeMetric, podsByNode := map[string]bool{}, map[string][]*corev1.Pod{}
	for _, obj := range objects {
		switch obj := obj.(type) {
		case *metricsapi.NodeMetrics:
			errs = append(errs, history.AddNodeMetrics(obj))
		case *metricsapi.PodMetrics:
			errs = append(errs, history.AddPodMetrics(obj))
		case *loadaware.NodeMetric:
			hasNodeMetric[obj.Name] = true
		case *corev1.Pod:
			podsByNode[obj.Spec.NodeName] = append(podsByNode[obj.Spec.NodeName], obj)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	var reports []*loadaware.NodeMetric
	for _, sample := range samples {
		if report := history.NodeMetric(sample.Name, podsByNode[sample.Name]); report != nil && !hasNodeMetric[sample.Name] {
			reports = append(reports, report)
			hasNodeMetric[sample.Name] = true
		}
	}
	return reports, nil
}
