package plugins

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/gang"
)

func startPodGroupStatusLoop(ctx context.Context, s *Set, r *enabledRule) {
	go runPodGroupStatusLoop(ctx, s.handle.ClientSet(), r)
}

// runPodGroupStatusLoop updates the status of PodGroups until ctx is canceled. It runs its
// own pod informers, because the scheduler's informer excludes terminal pods.
func runPodGroupStatusLoop(ctx context.Context, client kubernetes.Interface, r *enabledRule) {
	ledger, _ := gang.NewLedger(config.CoschedulingArgs{}) // the defaults are valid, and Status does not depend on the args
	events := &eventHandler{
		setObject: func(obj apiObject) error {
			_, _ = ledger.SetPod(obj.(*corev1.Pod)) // the rule has logged the same error
			return nil
		},
		removeObject: func(obj apiObject) { ledger.RemovePod(obj.GetUID()) },
	}
	for _, selector := range []string{gang.LabelPodGroup, gang.LabelPluginsPodGroup + ",!" + gang.LabelPodGroup} {
		informer := coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, 0, nil, func(options *metav1.ListOptions) {
			options.LabelSelector = selector
		})
		_ = events.subscribeTo(informer) // fails only for a stopped informer
		go informer.RunWithContext(ctx)
	}
	if events.waitForSync(ctx) != nil {
		return
	}
	startStatusWriter(ctx, r.firstWatchCache, r.getControllerWorkerCount(), func(group *gang.PodGroup) objectUpdate[gang.PodGroupStatus] {
		return newStatusUpdate(group.Status, ledger.Status(group, time.Now()))
	}).runOutdatedObjectScanLoop(ctx)
}
