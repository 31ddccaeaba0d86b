package plugins

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
	"github.com/kallot/kallot/reservation"
)

func startFactory(t *testing.T, objects ...runtime.Object) (*testFixture, *ConfigFactory) {
	fixture := newFixture(t, objects...)
	profile, err := rules.NewRegistry(featuregate.Default()).CompileProvider(placement.DefaultProvider)
	require.NoError(t, err)
	informerFactory, podInformer := informers.NewSharedInformerFactory(fixture.Client, 0), NewPodInformer(fixture.Client, 0)
	f, err := NewConfigFactory(ConfigFactoryOptions{SchedulerName: "custom", Profile: profile, Features: featuregate.Default(), Informers: informerFactory, Pods: podInformer})
	require.NoError(t, err)
	informerFactory.Start(t.Context().Done())
	go podInformer.RunWithContext(t.Context())
	require.NoError(t, f.WaitForSync(t.Context()))
	return fixture, f
}

// runSchedulingRound returns the node name of each pod in the next outcome of Schedule, or
// nil if Schedule times out.
func runSchedulingRound(t *testing.T, f *ConfigFactory) (nodeNameByPod map[string]string) {
	time.Sleep(time.Second)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	outcome, err := f.Schedule(ctx, placement.Options{})
	if err != nil {
		return nil
	}
	nodeNameByPod = map[string]string{}
	for _, result := range outcome.Results {
		require.NoError(t, result.Err)
		nodeNameByPod[result.Pod.Name] = result.Node
	}
	return nodeNameByPod
}

func newPodForFactory(name, requests string, options ...placetest.PodOption) *corev1.Pod {
	return placetest.NewPod(name, requests, append(options, placetest.WithSpec("schedulerName: custom"))...)
}

func TestConfigFactory(t *testing.T) {
	node := placetest.NewNode("node", "cpu=4")
	a := newPodForFactory("a", "cpu=3")
	b := newPodForFactory("b", "cpu=3")
	runWithFakeClock(t, "counts but does not place the pods of other schedulers", func(t *testing.T) {
		otherSchedulerPod := placetest.NewPod("foreign", "cpu=3", placetest.WithNodeName("node"))
		fixture, f := startFactory(t, node, a, otherSchedulerPod, placetest.NewPod("foreign-pending", "cpu=1"))
		assert.Equal(t, map[string]string{"a": ""}, runSchedulingRound(t, f))

		rejected := a.DeepCopy()
		rejected.Status.Message = "unschedulable"
		fixture.UpsertPod(rejected)
		assert.Nil(t, runSchedulingRound(t, f), "nothing has changed")

		fixture.DeletePod(otherSchedulerPod)
		assert.Equal(t, map[string]string{"a": "node"}, runSchedulingRound(t, f))
	})
	runWithFakeClock(t, "a placed pod is assumed until Forget", func(t *testing.T) {
		fixture, f := startFactory(t, node, a, b)
		assert.Equal(t, map[string]string{"a": "node", "b": ""}, runSchedulingRound(t, f))
		fixture.UpsertPod(newPodForFactory("a", "cpu=3", placetest.WithLabels("still=pending")))
		assert.Equal(t, map[string]string{"b": ""}, runSchedulingRound(t, f))
		f.Forget(a)
		assert.Empty(t, f.Snapshot().Node("node").Pods())
		assert.Equal(t, map[string]string{"a": "node", "b": ""}, runSchedulingRound(t, f))
	})
	runWithFakeClock(t, "an assumed pod expires unless the informer shows it bound", func(t *testing.T) {
		fixture, f := startFactory(t, node, a, b)
		runSchedulingRound(t, f)
		time.Sleep(time.Minute)
		fixture.UpsertPod(newPodForFactory("b", "cpu=3", placetest.WithLabels("any=change")))
		assert.Equal(t, map[string]string{"a": "node", "b": ""}, runSchedulingRound(t, f))
		fixture.UpsertPod(newPodForFactory("a", "cpu=3", placetest.WithNodeName("node")))
		time.Sleep(time.Minute)
		f.Forget(a)
		assert.Equal(t, map[string]string{"b": ""}, runSchedulingRound(t, f))
	})
	runWithFakeClock(t, "lists the unfinished pods of all schedulers", func(t *testing.T) {
		fixture, _ := startFactory(t)
		var selectors []string
		for _, action := range fixture.Client.Actions() {
			if action.Matches("list", "pods") {
				selectors = append(selectors, action.(clienttesting.ListAction).GetListRestrictions().Fields.String())
			}
		}
		assert.Equal(t, []string{"status.phase!=Failed,status.phase!=Succeeded"}, selectors)
	})
	runWithFakeClock(t, "a forgotten pod leaves its reservation unused", func(t *testing.T) {
		owner := newPodForFactory("owner", "cpu=1", placetest.WithLabels("owner=yes"))
		_, f := startFactory(t, node, owner, a)
		f.eventHandler.OnAdd(placetest.DecodeObject[reservation.Reservation](`metadata: {name: r}, status: {phase: Available, nodeName: node},
			spec: {owners: [{labelSelector: {matchLabels: {owner: "yes"}}}], template: {spec: {containers: [{resources: {requests: {cpu: "4"}}}]}}}`), false)
		assert.Equal(t, map[string]string{"a": "", "owner": "node"}, runSchedulingRound(t, f))
		f.Forget(owner)
		results := placement.NewSimulator(f.Snapshot()).Place(t.Context(), []*corev1.Pod{a}, placement.Options{}).Results
		require.NotNil(t, results[0].Refusal)
		assert.Contains(t, results[0].Refusal.String(), "outside reservations")
	})
	_, err := NewConfigFactory(ConfigFactoryOptions{})
	assert.ErrorContains(t, err, "Profile")
}

func TestConfigFactoryClaims(t *testing.T) {
	node := placetest.NewNode("node", "cpu=4")
	class := placetest.DecodeObject[resourceapi.DeviceClass]("metadata: {name: gpu}")
	slice := placetest.DecodeObject[resourceapi.ResourceSlice](`metadata: {name: slice}, spec: {driver: d, nodeName: node, pool: {name: p, resourceSliceCount: 1}, devices: [{name: gpu}]}`)
	newNamedClaim := func(name string) *resourceapi.ResourceClaim {
		return placetest.DecodeObject[resourceapi.ResourceClaim](`metadata: {namespace: ns, name: ` + name + `, uid: ` + name + `},
				spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu, allocationMode: ExactCount, count: 1}}]}}`)
	}
	newPodWithClaim := func(name string) *corev1.Pod {
		return newPodForFactory(name, "", placetest.WithSpec("resourceClaims: [{name: c, resourceClaimName: "+name+"}]"))
	}
	runWithFakeClock(t, "a stored allocation outlives its pod", func(t *testing.T) {
		fixture, f := startFactory(t, node, class, slice, newNamedClaim("a"), newNamedClaim("b"), newPodWithClaim("a"))
		outcome, err := f.Schedule(t.Context(), placement.Options{})
		require.NoError(t, err)
		claims := fixture.Client.ResourceV1().ResourceClaims("ns")
		_, err = claims.UpdateStatus(t.Context(), outcome.Results[0].Written[0].(*resourceapi.ResourceClaim), metav1.UpdateOptions{})
		require.NoError(t, err)
		boundPod := newPodWithClaim("a")
		boundPod.Spec.NodeName = "node"
		fixture.UpsertPod(boundPod)
		fixture.UpsertPod(newPodWithClaim("b"))
		assert.Equal(t, map[string]string{"b": ""}, runSchedulingRound(t, f))

		boundPod.Status.Phase = corev1.PodSucceeded
		fixture.UpsertPod(boundPod)
		assert.Equal(t, map[string]string{"b": ""}, runSchedulingRound(t, f))
		fixture.DeletePod(boundPod)
		assert.Equal(t, map[string]string{"b": ""}, runSchedulingRound(t, f))
		_, err = claims.UpdateStatus(t.Context(), newNamedClaim("a"), metav1.UpdateOptions{})
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"b": "node"}, runSchedulingRound(t, f))
	})
	runWithFakeClock(t, "tracks slices and claims", func(t *testing.T) {
		fixture, f := startFactory(t, node, class, slice, newNamedClaim("a"), newNamedClaim("b"), newPodWithClaim("a"), newPodWithClaim("b"))
		assert.Equal(t, map[string]string{"a": "node", "b": ""}, runSchedulingRound(t, f))

		claims := fixture.Client.ResourceV1().ResourceClaims("ns")
		_, err := claims.Update(t.Context(), newNamedClaim("a"), metav1.UpdateOptions{})
		require.NoError(t, err)
		assert.NotEqual(t, "node", runSchedulingRound(t, f)["b"], "an event from before the allocation frees nothing")
		fixture.DeletePod(newPodWithClaim("a"))
		assert.Equal(t, map[string]string{"b": "node"}, runSchedulingRound(t, f))

		isDeviceFree := func() bool {
			results, err := f.Inventory().Allocate(t.Context(), node, []*resourceapi.ResourceClaim{newNamedClaim("c")})
			require.NoError(t, err)
			return results != nil
		}
		assert.True(t, isDeviceFree())
		require.NoError(t, fixture.Client.ResourceV1().ResourceSlices().Delete(t.Context(), "slice", metav1.DeleteOptions{}))
		fixture.advanceClockAndTakeActivated()
		assert.False(t, isDeviceFree())
	})
	updateClaim := func(t *testing.T, fixture *testFixture, claim *resourceapi.ResourceClaim) {
		_, err := fixture.Client.ResourceV1().ResourceClaims("ns").Update(t.Context(), claim, metav1.UpdateOptions{})
		require.NoError(t, err)
		fixture.advanceClockAndTakeActivated()
	}
	claimWithFinalizer := newNamedClaim("a")
	claimWithFinalizer.Finalizers = []string{resourceapi.Finalizer}
	runWithFakeClock(t, "the events of a claim may lag behind those of its pod", func(t *testing.T) {
		fixture, f := startFactory(t, node, class, slice, newNamedClaim("a"), newNamedClaim("b"), newPodWithClaim("a"), newPodWithClaim("b"))
		assert.Equal(t, map[string]string{"a": "node", "b": ""}, runSchedulingRound(t, f))
		boundPod := newPodWithClaim("a")
		boundPod.Spec.NodeName = "node"
		fixture.UpsertPod(boundPod)
		time.Sleep(time.Minute)
		updateClaim(t, fixture, claimWithFinalizer)
		assert.Equal(t, map[string]string{"b": ""}, runSchedulingRound(t, f))
	})
	runWithFakeClock(t, "the allocation of a forgotten pod may have been stored", func(t *testing.T) {
		fixture, f := startFactory(t, node, class, slice, newNamedClaim("a"), newNamedClaim("b"), newPodWithClaim("a"))
		assert.Equal(t, map[string]string{"a": "node"}, runSchedulingRound(t, f))
		highPriority, gated := newPodWithClaim("b"), newPodWithClaim("a")
		highPriority.Spec.Priority, gated.Spec.SchedulingGates = new(int32(1)), []corev1.PodSchedulingGate{{Name: "wait"}}
		fixture.UpsertPod(highPriority)
		fixture.UpsertPod(gated)
		f.Forget(gated)
		assert.Equal(t, map[string]string{"a": "", "b": ""}, runSchedulingRound(t, f))

		time.Sleep(time.Minute)
		f.Forget(gated)
		assert.Equal(t, map[string]string{"a": "", "b": "node"}, runSchedulingRound(t, f), "the assumed allocation has expired")
	})
	runWithFakeClock(t, "a pod that is bound elsewhere keeps its stored allocation", func(t *testing.T) {
		fixture, f := startFactory(t, node, class, slice, newNamedClaim("a"), newNamedClaim("b"), newPodWithClaim("a"), newPodWithClaim("b"))
		outcome, err := f.Schedule(t.Context(), placement.Options{})
		require.NoError(t, err)
		updateClaim(t, fixture, outcome.Results[0].Written[0].(*resourceapi.ResourceClaim))
		boundPod := newPodWithClaim("a")
		boundPod.Spec.NodeName = "other"
		fixture.UpsertPod(boundPod)
		assert.Equal(t, map[string]string{"b": ""}, runSchedulingRound(t, f))
	})
	runWithFakeClock(t, "a pod is retried when its status names its claim", func(t *testing.T) {
		pod := newPodForFactory("a", "", placetest.WithSpec("resourceClaims: [{name: c, resourceClaimTemplateName: any}]"))
		fixture, f := startFactory(t, node, class, slice, newNamedClaim("a"), pod)
		assert.Equal(t, map[string]string{"a": ""}, runSchedulingRound(t, f))
		pod = pod.DeepCopy()
		pod.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: "c", ResourceClaimName: new("a")}}
		fixture.UpsertPod(pod)
		assert.Equal(t, map[string]string{"a": "node"}, runSchedulingRound(t, f))
	})
	runWithFakeClock(t, "a retry starts from the stored claim", func(t *testing.T) {
		templateGeneratedClaim, pod := claimWithFinalizer.DeepCopy(), newPodForFactory("a", "", placetest.WithSpec("resourceClaims: [{name: c, resourceClaimTemplateName: any}]"))
		templateGeneratedClaim.Annotations = map[string]string{"resource.kubernetes.io/pod-claim-name": "c"}
		pod.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: "c", ResourceClaimName: new("a")}}
		fixture, f := startFactory(t, node, class, slice, templateGeneratedClaim, pod)
		for _, wait := range []time.Duration{0, 0, time.Minute} {
			time.Sleep(wait)
			outcome, err := f.Schedule(t.Context(), placement.Options{})
			require.NoError(t, err)
			require.Equal(t, "node", outcome.Results[0].Node, outcome.Results[0].Refusal)
			assert.Equal(t, templateGeneratedClaim.ObjectMeta, outcome.Results[0].Written[0].(*resourceapi.ResourceClaim).ObjectMeta)
			templateGeneratedClaim.ResourceVersion += "1"
			updateClaim(t, fixture, templateGeneratedClaim)
			f.Forget(pod)
		}
	})
}
