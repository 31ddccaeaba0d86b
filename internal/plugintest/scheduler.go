package plugintest

import (
	"context"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"
)

// A Scheduler fakes the parts of kube-scheduler that plugins use. It has no in-tree
// plugins.
type Scheduler struct {
	*Server
	Informers informers.SharedInformerFactory
	// ProfileName is the value of Handle.ProfileName.
	ProfileName string
	Plugins     []fwk.Plugin
	// DisabledPluginsAtExtensionPoints contains the plugins to skip at an extension point, as "filter/Name".
	DisabledPluginsAtExtensionPoints sets.Set[string]
	// PodEventHandler is the pod event handler that the plugins registered. A benchmark calls it
	// directly to exclude the cost of the fake client and the informer.
	PodEventHandler cache.ResourceEventHandler
	snapshot

	mu                sync.Mutex
	activatedPodNames []string
	permitDecisions   map[types.UID]string
}

// NewScheduler returns a scheduler with no plugins.
func NewScheduler(server *Server) *Scheduler {
	s := &Scheduler{Server: server, Informers: informers.NewSharedInformerFactory(server.Client, 0), ProfileName: "one", permitDecisions: map[types.UID]string{}}
	s.Informers.InformerFor(&corev1.Pod{}, func(client kubernetes.Interface, _ time.Duration) cache.SharedIndexInformer {
		return handlerCapturingInformer{coreinformers.NewPodInformer(client, "", 0, nil), &s.PodEventHandler}
	})
	return s
}

type handlerCapturingInformer struct {
	cache.SharedIndexInformer
	capturedHandler *cache.ResourceEventHandler
}

func (i handlerCapturingInformer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	*i.capturedHandler = handler
	return i.SharedIndexInformer.AddEventHandler(handler)
}

// EnablePlugin constructs a plugin. argsJSON may be empty.
func (s *Scheduler) EnablePlugin(factory func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error), argsJSON string) error {
	var encoded runtime.Object
	if argsJSON != "" {
		encoded = &runtime.Unknown{Raw: []byte(argsJSON)}
	}
	p, err := factory(s.t.Context(), encoded, fakeHandle{scheduler: s})
	if err == nil {
		s.Plugins = append(s.Plugins, p)
	}
	return err
}

// StartAndTakeSnapshot runs the plugins and the informers until the test ends, and takes the
// only snapshot of nodes and pods.
func (s *Scheduler) StartAndTakeSnapshot() {
	_, err := s.Plugins[0].(fwk.EnqueueExtensions).EventsToRegister(s.t.Context())
	require.NoError(s.t, err)
	s.Informers.Start(s.t.Context().Done())
	require.NoError(s.t, s.Informers.WaitForCacheSyncWithContext(s.t.Context()).AsError())
	core := s.Informers.Core().V1()
	s.snapshot = newSnapshot(core.Nodes().Informer().GetStore().List(), core.Pods().Informer().GetStore().List())
}

// TakeActivatedPodNames returns the names of the pods that were activated since the last call.
func (s *Scheduler) TakeActivatedPodNames() (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	names, s.activatedPodNames = s.activatedPodNames, nil
	return names
}

// GetPermitDecision returns "allowed", the rejection message, or "" if pod is still
// waiting.
func (s *Scheduler) GetPermitDecision(pod *corev1.Pod) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.permitDecisions[pod.UID]
}
