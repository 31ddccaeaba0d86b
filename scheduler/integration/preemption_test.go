package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/plugins"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// The names of the nodes of workload.NewCluster.
const firstNodeName, secondNodeName = "node-00000", "node-00001"

func TestPreemptionWaitsForDeallocation(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(2, workload.Plain(2)))
	scheduler := c.StartScheduler()
	deallocatedVictim := c.newGPUPodAndCreateDependencies("early", 1, 0)
	deallocationBlockedVictim := c.newGPUPodAndCreateDependencies("late", 1, 0)
	unrelated := testcluster.NewPod("unrelated")
	createAndScheduleOnNode(c.Cluster, firstNodeName, deallocatedVictim, deallocationBlockedVictim, unrelated)
	createAndScheduleOnNode(c.Cluster, secondNodeName, c.newGPUPodAndCreateDependencies("expensive", 2, 5))
	require.NoError(t, c.Client.CoreV1().Pods(unrelated.Namespace).Delete(t.Context(), unrelated.Name, metav1.DeleteOptions{}))
	allowDeallocation := c.blockDeallocation(workload.Claim(deallocationBlockedVictim.Name))

	preemptor := c.newGPUPodAndCreateDependencies("preemptor", 2, 10)
	c.Create(preemptor)
	waitForNominatedNode(c.Cluster, preemptor, firstNodeName)
	waitForEvent(t, c.Cluster, deallocationBlockedVictim, "Preempted", fmt.Sprintf("by pod default/preemptor (%s), because its priority 10 is higher than 0", preemptor.UID))
	waitUntilTerminatingAndDelete(c.Cluster, deallocatedVictim)
	waitUntilTerminatingAndDelete(c.Cluster, deallocationBlockedVictim)
	assert.Contains(t, listConditionReasons(deallocationBlockedVictim), corev1.PodReasonPreemptionByScheduler)
	deallocatedClaim := workload.Claim(deallocatedVictim.Name)
	waitForValue(c.Cluster, deallocatedClaim, true, func() bool { return deallocatedClaim.Status.Allocation == nil })

	// One device is free, and the other awaits deallocation, before and after a restart.
	c.WaitUntilUnschedulable(c.createPodWithOneClaim("before-restart", newPlainDeviceRequest(1)), "cannot allocate all claims")
	scheduler.Kill()
	equalPriority := c.createAndAttachGPUClaim(testcluster.NewPod("after-restart"), 1)
	c.CreateFromYAML("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: non-preempting}, value: 10, preemptionPolicy: Never}")
	equalPriority.Spec.PriorityClassName = "non-preempting"
	waitUntilPodAdmissible(c.Cluster, equalPriority)
	c.Create(equalPriority)
	scheduler.Start()
	c.WaitUntilUnschedulable(equalPriority, "cannot allocate all claims")
	allowDeallocation()
	assert.Equal(t, firstNodeName, c.WaitUntilBound(preemptor))
	assert.Equal(t, []string{"unrelated"}, listTerminatingPods(c.Cluster))
	assert.Equal(t, 4, c.verifyAndCountAllocatedDevices())
}

func TestQuotaReclaimsDRAExtendedResource(t *testing.T) {
	const resourceName = "example.com/dra-gpu"
	hardware := workload.NewCluster(1, workload.Plain(3))
	for _, class := range hardware.Classes {
		if class.Name == workload.PlainClass {
			class.Spec.ExtendedResourceName = new(resourceName)
		}
	}
	c := newDRACluster(t, hardware)
	c.Create(newQuota("within-min", resourceName+"=1", resourceName+"=3"), newQuota("borrower", resourceName+"=0", resourceName+"=3"), newQuota("lender", resourceName+"=2", resourceName+"=3"))
	c.StartScheduler()
	borrowed := createAndSetPriorityClass(c.Cluster, newPodInQuota("borrower", "borrowed", resourceName+"=2"), 20)
	createAndScheduleOnNode(c.Cluster, firstNodeName, withLabels(c.newGPUPodAndCreateDependencies("within-min", 1, 0), quota.LabelName, "within-min"), borrowed)

	lenderPod := newPodInQuota("lender", "lender-pod", resourceName+"=2")
	c.Create(lenderPod)
	waitForEvent(t, c.Cluster, borrowed, "Preempted", "its quota lender reclaims")
	waitUntilTerminatingAndDelete(c.Cluster, borrowed)
	c.WaitUntilBound(lenderPod)
	assert.Empty(t, listTerminatingPods(c.Cluster))
}

// The preemptor waits for a CPU, and needs two of the three devices of the quota.
func TestLaterPodDoesNotUseQuotaOfNominatedPreemptor(t *testing.T) {
	const resourceName = "deviceclass/" + workload.PlainClass
	c := newDRACluster(t, workload.NewCluster(1, workload.Plain(8)))
	c.Create(newQuota("team", resourceName+"=3", resourceName+"=3"))
	c.StartScheduler()
	createAndScheduleOnNode(c.Cluster, firstNodeName, newPodInQuota("team", "victim", "cpu=60"))
	preemptor := createAndSetPriorityClass(c.Cluster, c.createAndAttachGPUClaim(newPodInQuota("team", "preemptor", "cpu=60"), 2), 10)
	c.Create(preemptor)
	waitForTerminatingPods(c.Cluster, "victim")

	later := c.createLabeledPodWithClaim("later", quota.LabelName, "team",
		workload.FirstAvailable("gpu", workload.Request("pair", workload.PlainClass, 2), workload.Request("one", workload.PlainClass, 1)))
	assert.Len(t, c.waitForAllocatedDevices(later), 1)
	c.Delete(testcluster.NewPod("victim"))
	c.WaitUntilBound(preemptor)
}

// The later pods could take each GPU as it becomes free.
func TestLaterPodsDoNotTakeGPUsFreedForGang(t *testing.T) {
	const devicePluginGPU = "example.com/gpu"
	for name, withGPUs := range map[string]func(c draCluster, pod *corev1.Pod, count int) *corev1.Pod{
		"claims": draCluster.createAndAttachGPUClaim,
		"device plugin": func(_ draCluster, pod *corev1.Pod, count int) *corev1.Pod {
			pod.Spec.Containers = testcluster.NewPod("", fmt.Sprint(devicePluginGPU, "=", count)).Spec.Containers
			return pod
		},
	} {
		t.Run(name, func(t *testing.T) {
			hardware := workload.NewCluster(3, workload.Plain(2))
			c := newDRACluster(t, hardware)
			for _, node := range hardware.Nodes {
				c.Update(node, func() { node.Status = testcluster.NewNode("", devicePluginGPU+"=2").Status }, "status")
			}
			c.Create(newPodGroup("job", 3))
			c.StartScheduler()
			var victims []*corev1.Pod
			for i := range 4 { // The third node stays idle, so one member waits at Permit.
				victims = append(victims, withGPUs(c, testcluster.NewPod(fmt.Sprint("victim-", i)), 1))
				createAndScheduleOnNode(c.Cluster, hardware.Nodes[i/2].Name, victims[i])
			}
			members := newGangMembers("job", 3)
			for _, member := range members {
				c.Create(createAndSetPriorityClass(c.Cluster, withGPUs(c, member, 2), 10))
			}
			waitForTerminatingPods(c.Cluster, "victim-0", "victim-1", "victim-2", "victim-3")
			waitForEvent(t, c.Cluster, victims[0], "Preempted", "of gang default/job")

			for i, victim := range victims {
				c.Delete(victim)
				later := withGPUs(c, testcluster.NewPod(fmt.Sprint("later-", i)), 1)
				c.Create(later)
				c.WaitUntilUnschedulable(later, "")
			}
			for _, member := range members {
				c.WaitUntilBound(member)
			}
			assert.Len(t, c.ListBoundPods(), len(members))
			assert.Empty(t, listTerminatingPods(c.Cluster), "a later pod was bound and then preempted")
		})
	}
}

// DefaultPreemption would evict one member, which has the lowest priority.
func TestPreemptionLeavesNoGangBelowMinimum(t *testing.T) {
	c := testcluster.New(t)
	c.Create(testcluster.NewNode("a", "cpu=4"), testcluster.NewNode("b", "cpu=4"), newPodGroup("job", 2))
	c.StartScheduler()
	members := newGangMembers("job", 2, "cpu=4")
	testcluster.CreateAll(c, members)
	c.WaitForMinBoundPodCount(2)
	c.Create(createAndSetPriorityClass(c, testcluster.NewPod("preemptor", "cpu=4"), 10))
	waitForTerminatingPods(c, "job-0", "job-1")
}

func TestVictimAtPermitIsRequeued(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(1, workload.Plain(2)))
	c.Create(newPodGroup("job", 2))
	scheduler := c.StartScheduler()
	members := newGangMembers("job", 2)
	members[1].Spec.SchedulerName = "absent" // It is never tried, so the other member waits.
	c.Create(members[1], c.createAndAttachGPUClaim(members[0], 2))
	waitUntilPodAtPermit(c.Cluster, members[0])

	preemptor := c.newGPUPodAndCreateDependencies("preemptor", 1, 10)
	c.Create(preemptor)
	c.WaitUntilBound(preemptor)
	waitForEvent(t, c.Cluster, members[0], "Preempted", "is requeued")
	c.WaitUntilUnschedulable(members[0], "")
	assert.Nil(t, members[0].DeletionTimestamp)
	waitForMetric(c.Cluster, scheduler, `kallot_evictions_total{cause="preemption",result="requeued"}`, 1)
}

func TestNominationEnds(t *testing.T) {
	// startPreemption returns a preemptor that is nominated for firstNodeName, whose victim does
	// not terminate. One device there is free.
	startPreemption := func(t *testing.T, options ...testcluster.SchedulerOption) (c draCluster, preemptor *corev1.Pod) {
		c = newDRACluster(t, workload.NewCluster(2, workload.Plain(2)))
		c.StartScheduler(options...)
		lowPriorityVictim := c.newGPUPodAndCreateDependencies("cheap", 1, 0)
		lowPriorityVictim.Spec.TerminationGracePeriodSeconds = new(int64(1))
		createAndScheduleOnNode(c.Cluster, firstNodeName, lowPriorityVictim)
		createAndScheduleOnNode(c.Cluster, secondNodeName, c.newGPUPodAndCreateDependencies("expensive", 2, 5))
		preemptor = c.newGPUPodAndCreateDependencies("preemptor", 2, 10)
		c.Create(preemptor)
		waitForEvent(t, c.Cluster, lowPriorityVictim, "Preempted", "default/preemptor")
		return c, preemptor
	}
	t.Run("when the preemptor is deleted", func(t *testing.T) {
		c, preemptor := startPreemption(t)
		blocked := c.newGPUPodAndCreateDependencies("blocked", 1, 0)
		c.Create(blocked)
		c.WaitUntilUnschedulable(blocked, "cannot allocate all claims")
		c.Delete(preemptor)
		assert.Equal(t, firstNodeName, c.WaitUntilBound(blocked))
	})
	t.Run("when the node becomes infeasible", func(t *testing.T) {
		c, preemptor := startPreemption(t)
		node := testcluster.NewNode(firstNodeName)
		c.Update(node, func() { node.Spec.Unschedulable = true })
		waitForNominatedNode(c.Cluster, preemptor, secondNodeName)
		waitForTerminatingPods(c.Cluster, "cheap", "expensive")
	})
	t.Run("after the timeout", func(t *testing.T) {
		c, preemptor := startPreemption(t, testcluster.WithPluginArgs(plugins.KallotPreemption, "nominationTimeout: 1s"))
		waitForEvent(t, c.Cluster, preemptor, "FailedPreemption", "the nomination for node "+firstNodeName+" timed out")
		waitForTerminatingPods(c.Cluster, "cheap", "expensive")
	})
}

// No rule models volumes. The preemptor needs the eviction of the pod that uses its volume,
// which alone frees enough CPUs.
func TestPreemptionAppliesVolumeFilters(t *testing.T) {
	c := testcluster.New(t)
	c.Create(testcluster.NewNode("node", "cpu=4"))
	c.CreateFromYAML(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: exclusive}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOncePod], csi: {driver: example.com, volumeHandle: exclusive}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: exclusive, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
spec: {volumeName: exclusive, accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Gi}}}
`)
	withVolume := func(pod *corev1.Pod) *corev1.Pod {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "exclusive"}}}
		return pod
	}
	c.StartScheduler()
	volumeUser := createAndSetPriorityClass(c, withVolume(testcluster.NewPod("volume-user", "cpu=2")), 5)
	createAndScheduleOnNode(c, "node", volumeUser, testcluster.NewPod("lowest-priority", "cpu=2"))
	preemptor := createAndSetPriorityClass(c, withVolume(testcluster.NewPod("preemptor", "cpu=2")), 10)
	c.Create(preemptor)
	waitUntilTerminatingAndDelete(c, volumeUser)
	c.WaitUntilBound(preemptor)
	assert.Empty(t, listTerminatingPods(c))
}

// Without the constraint, the victim with the lowest priority would be evicted too.
func testGangPreemptsInOneRack(t *testing.T, c topologyCluster, createGang func([]*corev1.Pod)) {
	victimsByNode := map[string]*corev1.Pod{}
	for name, priority := range map[string]int{"x-a-1": 0, "x-a-2": 5, "x-b-1": 1, "x-b-2": 1} {
		c.createNodes(1, name)
		victimsByNode[name] = createAndSetPriorityClass(c.Cluster, testcluster.NewPod("on-"+name, "cpu=1"), priority)
		createAndScheduleOnNode(c.Cluster, c.nodePoolName+"-"+name, victimsByNode[name])
	}
	members := c.newMembers("train", 2)
	members[1].Spec.PriorityClassName = createAndSetPriorityClass(c.Cluster, members[0], 10).Spec.PriorityClassName
	createGang(members)
	waitForTerminatingPods(c.Cluster, "on-x-b-1", "on-x-b-2")
	c.Delete(victimsByNode["x-b-1"], victimsByNode["x-b-2"])
	assert.Equal(t, "x-b-1 x-b-2", c.waitForBoundNodeNames(members...))
	assert.Empty(t, listTerminatingPods(c.Cluster))
}
