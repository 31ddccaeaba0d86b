package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

const (
	allocationRejectionMessage = "only kallot-scheduler may set status.allocation"
	classExtendedResourceName  = "example.com/gpu"
)

// newDefaultSchedulerPod returns a pod without a schedulerName.
func newDefaultSchedulerPod(name string, resourceQuantities ...string) *corev1.Pod {
	pod := testcluster.NewPod(name, resourceQuantities...)
	pod.Spec.SchedulerName = ""
	return pod
}

// createDefaultSchedulerGPUPod creates a one-GPU claim and a pod without a schedulerName.
func createDefaultSchedulerGPUPod(c draCluster, name string, nodeSelector map[string]string) (*corev1.Pod, *resourceapi.ResourceClaim) {
	claim := workload.Claim(name, newPlainDeviceRequest(1))
	pod := newPodWithClaims(name, claim)
	pod.Spec.SchedulerName, pod.Spec.NodeSelector = "", nodeSelector
	c.Create(claim, pod)
	return pod, claim
}

// getAdmittedSchedulerName creates pod in a dry run.
func getAdmittedSchedulerName(c *testcluster.Cluster, pod *corev1.Pod) (string, error) {
	admitted, err := c.Client.CoreV1().Pods(pod.Namespace).Create(context.Background(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return "", err
	}
	return admitted.Spec.SchedulerName, nil
}

// waitForAdmissionPolicies waits until both admission policies are in effect, or neither is. It
// probes with an allocation of the unallocated claim "probe".
func waitForAdmissionPolicies(c *testcluster.Cluster, expectEnforced bool) {
	c.WaitUntil(func() error {
		name, err := getAdmittedSchedulerName(c, newDefaultSchedulerPod("probe"))
		if err != nil || (name == testcluster.SchedulerName) != expectEnforced {
			return fmt.Errorf("a new pod has schedulerName %q: %w", name, err)
		}
		_, err = c.Client.ResourceV1().ResourceClaims(metav1.NamespaceDefault).Patch(context.Background(), "probe", types.MergePatchType,
			[]byte(`{"status":{"allocation":{}}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, "status")
		if expectEnforced && (err == nil || !strings.Contains(err.Error(), allocationRejectionMessage)) || !expectEnforced && err != nil {
			return fmt.Errorf("an administrator's allocation returned: %w", err)
		}
		return nil
	})
}

// TestInstall installs and uninstalls deploy beside the default scheduler. Its steps share
// one control plane, and depend on their order.
func TestInstall(t *testing.T) {
	hardware := workload.NewCluster(8, workload.Plain(8))
	class, _ := hardware.Classes.Get(workload.PlainClass)
	class.Spec.ExtendedResourceName = new(classExtendedResourceName)
	c := createDRAClusterObjects(t, testcluster.NewWithoutManifests(t), hardware)
	c.Create(workload.Claim("probe", newPlainDeviceRequest(1)))
	c.StartDefaultScheduler()

	// These pods are pending at the installation, since no node has their label.
	selector := map[string]string{"ready": "true"}
	preinstallClaimPod, preinstallClaim := createDefaultSchedulerGPUPod(c, "early", selector)
	preinstallExtendedResourcePod, preinstallPlainPod := newDefaultSchedulerPod("early-extended", classExtendedResourceName+"=1"), newDefaultSchedulerPod("early-plain")
	preinstallExtendedResourcePod.Spec.NodeSelector, preinstallPlainPod.Spec.NodeSelector = selector, selector
	c.Create(preinstallExtendedResourcePod, preinstallPlainPod)

	c.CreateFromFiles("crds/*.yaml", "deploy/*")
	waitForAdmissionPolicies(c.Cluster, true)
	checkSchedulerNameRouting(t, c.Cluster)

	// While kallot is down, system pods are scheduled, and nothing is allocated.
	systemPod, routedPod := newDefaultSchedulerPod("system"), newDefaultSchedulerPod("routed")
	systemPod.Namespace = metav1.NamespaceSystem
	c.Create(routedPod, systemPod)
	c.WaitUntilBound(systemPod)
	node := hardware.Nodes[0]
	c.Update(node, func() { node.Labels["ready"] = "true" })
	c.WaitUntilBound(preinstallPlainPod)
	c.WaitUntilUnschedulable(preinstallClaimPod, allocationRejectionMessage)
	c.WaitUntilUnschedulable(preinstallExtendedResourcePod, allocationRejectionMessage)
	c.Get(routedPod)
	require.Empty(t, routedPod.Spec.NodeName)

	c.Create(newNodeGPUDevices("shared", 2), newTwoZoneNUMATopology(t, "shared")) // for checkPluginsApplyToDefaultSchedulerPods
	scheduler := c.StartScheduler()
	for _, pod := range []*corev1.Pod{routedPod, preinstallClaimPod, preinstallExtendedResourcePod} {
		c.WaitUntilBound(pod)
	}
	assert.Equal(t, corev1.DefaultSchedulerName, preinstallClaimPod.Spec.SchedulerName)
	// An update that names the default scheduler, as the pod's manifest may, is accepted.
	c.Update(routedPod, func() { routedPod.Spec.SchedulerName = corev1.DefaultSchedulerName })

	// The controller manager may deallocate.
	c.Delete(preinstallClaimPod, preinstallExtendedResourcePod, preinstallPlainPod, routedPod, systemPod)
	c.WaitUntil(func() error {
		stored, err := c.Client.ResourceV1().ResourceClaims(metav1.NamespaceDefault).Get(t.Context(), preinstallClaim.Name, metav1.GetOptions{})
		if err == nil && stored.Status.Allocation != nil {
			return fmt.Errorf("claim %s is still allocated", stored.Name)
		}
		return err
	})

	checkNoDeviceIsAllocatedTwice(t, c)
	checkPluginsApplyToDefaultSchedulerPods(t, c.Cluster)

	scheduler.Kill()
	c.Delete(c.ReadManifests("deploy/*")...)
	waitForAdmissionPolicies(c.Cluster, false)
	pendingRoutedPods, err := c.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{FieldSelector: "spec.schedulerName=kallot,spec.nodeName="})
	require.NoError(t, err)
	assert.Len(t, pendingRoutedPods.Items, 2, "the documented selector must match the pods that were routed and are pending")
	postUninstallPod, _ := createDefaultSchedulerGPUPod(c, "late", nil)
	c.WaitUntilBound(postUninstallPod)
	assert.Equal(t, corev1.DefaultSchedulerName, postUninstallPod.Spec.SchedulerName)
	assert.Equal(t, 61, c.verifyAndCountAllocatedDevices())
}

func checkSchedulerNameRouting(t *testing.T, c *testcluster.Cluster) {
	const routed, unrouted = testcluster.SchedulerName, corev1.DefaultSchedulerName
	c.CreateFromYAML(`{apiVersion: v1, kind: Namespace, metadata: {name: operators, labels: {kallot/system-namespace: "true"}}}`)
	template := getDeploymentTemplate(t, c)
	addClaim := func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("probe")}}
	}
	addGPUShare := func(pod *corev1.Pod) {
		pod.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "none"}}
		pod.Spec.InitContainers[0].Resources.Limits = testcluster.ParseResources(gpuResource + "=50")
	}
	useHostNetwork := func(pod *corev1.Pod) { pod.Spec.HostNetwork = true }
	makeCritical := func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-node-critical" }
	useKallotTemplate := func(pod *corev1.Pod) { pod.Labels, pod.Spec = template.Labels, *template.Spec.DeepCopy() }
	addDaemonSetOwner := func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", UID: "agent", Controller: new(true)}}
	}
	makeMirrorPod := func(pod *corev1.Pod) {
		pod.Annotations[corev1.MirrorPodAnnotationKey], pod.Spec.NodeName = "hash", "node"
	}
	addLabel := func(key, value string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.Labels = map[string]string{key: value} }
	}
	addAnnotation := func(key string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.Annotations[key] = "{}" }
	}
	type edits = []func(*corev1.Pod)
	for _, test := range []struct {
		name, namespace string
		edits           edits
		expected        string
	}{
		{"workload", "default", nil, routed},
		{"another scheduler", "default", edits{func(pod *corev1.Pod) { pod.Spec.SchedulerName = "other" }}, "other"},
		{"DaemonSet", "default", edits{addDaemonSetOwner}, routed},
		{"mirror pod", "default", edits{makeMirrorPod}, unrouted},
		{"host network", "default", edits{useHostNetwork}, routed},
		{"critical", "default", edits{makeCritical}, routed},
		{"network plugin", "default", edits{addDaemonSetOwner, useHostNetwork, makeCritical}, unrouted},
		{"network plugin with a claim", "default", edits{useHostNetwork, makeCritical, addClaim}, routed},
		{"kube-system", "kube-system", nil, unrouted},
		{"kube-system with a claim", "kube-system", edits{addClaim}, routed},
		{"kube-system with a GPU share", "kube-system", edits{addGPUShare}, routed},
		{"kube-system with a quota", "kube-system", edits{addLabel(quota.LabelName, "team")}, routed},
		{"kube-system with the system quota", "kube-system", edits{addLabel(quota.LabelName, quota.SystemGroup)}, unrouted},
		{"kube-system with a PodGroup", "kube-system", edits{addLabel(gang.LabelPluginsPodGroup, "job")}, routed},
		{"kube-system with a gang", "kube-system", edits{addAnnotation(gang.AnnotationName)}, routed},
		{"kube-system with a reservation", "kube-system", edits{addAnnotation(reservation.AnnotationAffinity)}, routed},
		{"network plugin with a quota", "default", edits{useHostNetwork, makeCritical, addLabel(quota.LabelName, "team")}, routed},
		{"labeled namespace", "operators", nil, unrouted},
		{"labeled namespace with a claim", "operators", edits{addClaim}, routed},
		{"kallot", "kube-system", edits{useKallotTemplate}, unrouted},
		{"kallot with an injected resource", "kube-system", edits{useKallotTemplate, addGPUShare}, unrouted},
		{"kallot's template in another namespace", "default", edits{useKallotTemplate}, routed},
	} {
		pod := newDefaultSchedulerPod("pod", "cpu=1")
		pod.Namespace = test.namespace
		for _, edit := range test.edits {
			edit(pod)
		}
		var name string
		c.WaitUntil(func() (err error) { // admission reads namespaces from a cache
			name, err = getAdmittedSchedulerName(c, pod)
			return err
		})
		assert.Equal(t, test.expected, name, test.name)
	}
}

// checkNoDeviceIsAllocatedTwice creates 60 one-GPU pods, half of them without a
// schedulerName.
func checkNoDeviceIsAllocatedTwice(t *testing.T, c draCluster) {
	var claims []*resourceapi.ResourceClaim
	var pods []*corev1.Pod
	for i := range 60 {
		claim := workload.Claim(fmt.Sprint("burst-", i), newPlainDeviceRequest(1))
		pod := newPodWithClaims(claim.Name, claim)
		if i%2 == 0 {
			pod.Spec.SchedulerName = ""
		}
		claims, pods = append(claims, claim), append(pods, pod)
	}
	testcluster.CreateAll(c.Cluster, claims)
	testcluster.CreateAll(c.Cluster, pods)
	c.WaitForMinBoundPodCount(60)
	assert.Equal(t, 60, c.verifyAndCountAllocatedDevices())
}

// checkPluginsApplyToDefaultSchedulerPods checks that pods without a schedulerName get distinct GPU
// shares and CPUs, and are subject to quotas and reservations.
func checkPluginsApplyToDefaultSchedulerPods(t *testing.T, c *testcluster.Cluster) {
	selector := map[string]string{corev1.LabelHostname: "shared"}
	team, reserved := newQuota("team", "cpu=1", "cpu=1"), newReservation("reserved", "cpu=4")
	reserved.Spec.Template.Spec.NodeSelector = selector
	c.Create(testcluster.NewNode("shared", "cpu=16", gpuResource+"=200"), team, reserved)
	waitForReservationPhase(c, reserved, reservation.PhaseAvailable)
	waitForValue(c, team, true, func() bool { return len(team.Annotations) > 0 })

	routed := withExclusiveCPUs(newDefaultSchedulerPod("share-routed", "cpu=4", gpuResource+"=60"))
	explicit := withExclusiveCPUs(testcluster.NewPod("share-explicit", "cpu=4", gpuResource+"=60"))
	testcluster.CreateAll(c, []*corev1.Pod{routed, explicit})
	c.WaitUntilBound(routed)
	c.WaitUntilBound(explicit)
	assert.ElementsMatch(t, []int{0, 1}, append(getAllocatedGPUs(t, routed), getAllocatedGPUs(t, explicit)...))
	assert.Equal(t, 8, getAllocatedCPUs(t, routed).Union(getAllocatedCPUs(t, explicit)).Size())

	overQuota, nonOwner := newPodInQuota("team", "over-quota", "cpu=2"), newDefaultSchedulerPod("non-owner", "cpu=6")
	overQuota.Spec.SchedulerName, nonOwner.Spec.NodeSelector = "", selector
	c.Create(overQuota, nonOwner)
	c.WaitUntilUnschedulable(overQuota, "team")
	c.WaitUntilUnschedulable(nonOwner, "reserv")
}
