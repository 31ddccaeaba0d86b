package peers

import (
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

// commonPluginsConfigPrefix is a configuration for both implementations, which ends inside
// pluginConfig. It enables the rules that both have, with the default weights. kallot does
// not score topology spread or pod affinity. An empty list of default constraints lets the
// scheduler batch identical pods.
const commonPluginsConfigPrefix = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- plugins:
    multiPoint:
      disabled: [{name: "*"}]
      enabled:
      - {name: PrioritySort}
      - {name: NodeName}
      - {name: NodeUnschedulable}
      - {name: TaintToleration, weight: 3}
      - {name: NodeAffinity, weight: 2}
      - {name: NodePorts}
      - {name: NodeResourcesFit, weight: 1}
      - {name: NodeResourcesBalancedAllocation, weight: 1}
      - {name: PodTopologySpread}
      - {name: InterPodAffinity}
      - {name: DefaultBinder}
    preScore: {disabled: [{name: PodTopologySpread}, {name: InterPodAffinity}]}
    score: {disabled: [{name: PodTopologySpread}, {name: InterPodAffinity}]}
  pluginConfig:
  - {name: PodTopologySpread, args: {defaultingType: List}}
`

func newKallotCluster(t testing.TB, configuration string) *placement.Cluster {
	t.Helper()
	profile, err := rules.NewRegistry(featuregate.Default()).CompileFile(strings.NewReader(configuration))
	require.NoError(t, err)
	cluster, err := placement.NewCluster(profile)
	require.NoError(t, err)
	return cluster
}

// A kubeScheduler is a real kube-scheduler with one profile, whose main loop runs only if the
// caller calls Run.
type kubeScheduler struct {
	*scheduler.Scheduler
	framework framework.Framework
	snapshot  *cache.Snapshot
	informers informers.SharedInformerFactory
}

var discardLogger = logr.Discard()

// newKubeScheduler returns a scheduler that is populated through AddObject, since its client
// has no transport.
func newKubeScheduler(t testing.TB, configuration string, options ...scheduler.Option) *kubeScheduler {
	t.Helper()
	return newKubeSchedulerWithClient(t, kubernetes.New(nil), configuration, options...)
}

func newKubeSchedulerWithClient(t testing.TB, client kubernetes.Interface, configuration string, options ...scheduler.Option) *kubeScheduler {
	t.Helper()
	decoded, err := runtime.Decode(scheme.Codecs.UniversalDecoder(), []byte(configuration))
	require.NoError(t, err)
	profiles := decoded.(*config.KubeSchedulerConfiguration).Profiles
	u := &kubeScheduler{snapshot: cache.NewEmptySnapshot(), informers: informers.NewSharedInformerFactory(client, 0)}
	u.Scheduler, err = scheduler.New(klog.NewContext(t.Context(), discardLogger), client, u.informers, nil,
		func(string) events.EventRecorderLogger { return &events.FakeRecorder{} },
		append(options, scheduler.WithProfiles(profiles...), scheduler.WithNodeInfoSnapshot(u.snapshot))...)
	require.NoError(t, err)
	u.framework = u.Profiles[profiles[0].SchedulerName]
	return u
}

// AddObject adds a node, a bound pod or a namespace.
func (u *kubeScheduler) AddObject(object runtime.Object) error {
	switch object := object.(type) {
	case *corev1.Node:
		u.Cache.AddNode(discardLogger, object)
		return nil
	case *corev1.Pod:
		return u.Cache.AddPod(discardLogger, object)
	default:
		return u.informers.Core().V1().Namespaces().Informer().GetStore().Add(object)
	}
}

func copyWithNodeName(pod *corev1.Pod, nodeName string) *corev1.Pod {
	bound := *pod
	bound.Spec.NodeName = nodeName
	return &bound
}
