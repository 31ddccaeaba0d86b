package integration

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
	"github.com/kallot/kallot/plugins"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// runSchedulingLoop is the loop in docs/plugins.md.
func runSchedulingLoop(ctx context.Context, client kubernetes.Interface) error {
	features := featuregate.Default()
	profile, err := rules.NewRegistry(features).CompileProvider(placement.DefaultProvider)
	if err != nil {
		return err
	}
	informerFactory, podInformer := informers.NewSharedInformerFactory(client, 0), plugins.NewPodInformer(client, 0)
	factory, err := plugins.NewConfigFactory(plugins.ConfigFactoryOptions{
		SchedulerName: testcluster.SchedulerName, Profile: profile, Features: features, Informers: informerFactory, Pods: podInformer,
	})
	if err != nil {
		return err
	}
	informerFactory.Start(ctx.Done())
	go podInformer.RunWithContext(ctx)

	for {
		outcome, err := factory.Schedule(ctx, placement.Options{})
		if err != nil {
			return err
		}
		for _, result := range outcome.Results {
			if result.Node != "" && bindPod(ctx, client, result) != nil {
				factory.Forget(result.Pod)
			}
		}
	}
}

func bindPod(ctx context.Context, client kubernetes.Interface, result placement.Result) error {
	for _, written := range result.Written {
		if err := addFinalizerAndUpdateClaimStatus(ctx, client, written.(*resourceapi.ResourceClaim).DeepCopy()); err != nil {
			return err
		}
	}
	pod := result.Pod
	return client.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID, Annotations: result.Annotations},
		Target:     corev1.ObjectReference{Name: result.Node},
	}, metav1.CreateOptions{})
}

// addFinalizerAndUpdateClaimStatus adds the finalizer without which Kubernetes never deallocates a claim.
func addFinalizerAndUpdateClaimStatus(ctx context.Context, client kubernetes.Interface, claim *resourceapi.ResourceClaim) (err error) {
	claimClient, status := client.ResourceV1().ResourceClaims(claim.Namespace), claim.Status
	if !slices.Contains(claim.Finalizers, resourceapi.Finalizer) {
		claim.Finalizers = append(claim.Finalizers, resourceapi.Finalizer)
		if claim, err = claimClient.Update(ctx, claim, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	claim.Status = status
	_, err = claimClient.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	return err
}

func TestConfigFactory(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(2, workload.Plain(4)))
	done := make(chan error)
	go func() { done <- runSchedulingLoop(t.Context(), c.Client) }()
	t.Cleanup(func() { assert.ErrorIs(t, <-done, context.Canceled) })

	namedClaimPod := c.createPodWithOneClaim("named", newPlainDeviceRequest(2))
	c.WaitUntilBound(namedClaimPod)
	allowBinds, failing := c.RejectBinds("failing"), testcluster.NewPod("failing", "cpu=1")
	c.Create(failing)
	c.createPodsWithClaimTemplate("templated", 4, newPlainDeviceRequest(2))
	c.WaitForMinBoundPodCount(4)
	require.Equal(t, 8, c.verifyAndCountAllocatedDevices())

	allowBinds()
	c.WaitUntilBound(failing)

	// A terminal pod is removed from the informer, and its devices are allocated to the
	// pending pod.
	c.Update(namedClaimPod, func() { namedClaimPod.Status.Phase = corev1.PodSucceeded }, "status")
	c.WaitForMinBoundPodCount(6)
	claim := workload.Claim("named")
	c.Get(claim)
	assert.Nil(t, claim.Status.Allocation)
	c.Delete(namedClaimPod)
	require.Equal(t, 8, c.verifyAndCountAllocatedDevices())
}
