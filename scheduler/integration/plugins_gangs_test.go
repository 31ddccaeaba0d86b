package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// newPodOnNode returns a pod that is created as bound.
func newPodOnNode(name, node string, resourceQuantities ...string) *corev1.Pod {
	pod := testcluster.NewPod(name, resourceQuantities...)
	pod.Spec.NodeName = node
	return pod
}

// Suspending a Job deletes its pods and keeps the PodGroup.
func TestResumedGangMustReachMinimumAgain(t *testing.T) {
	c := testcluster.New(t)
	members := newGangMembers("job", 4, "cpu=8")
	c.Create(testcluster.NewNode("node", "cpu=32"), newPodGroup("job", 4))
	testcluster.CreateAll(c, members)
	c.StartScheduler()
	c.WaitForMinBoundPodCount(4)
	for _, pod := range members {
		c.Delete(pod)
	}

	other := newPodOnNode("other", "node", "cpu=8")
	c.Create(other)
	members = newGangMembers("job", 4, "cpu=8")
	testcluster.CreateAll(c, members)
	for _, pod := range members {
		c.WaitUntilUnschedulable(pod, "Insufficient cpu")
	}
	require.Len(t, c.ListBoundPods(), 1)
	c.Delete(other)
	c.WaitForMinBoundPodCount(4)
}

// A Job with more completions than parallelism creates its last pod after the others have
// succeeded.
func TestLastPodOfGangStartsAfterOthersSucceed(t *testing.T) {
	c := testcluster.New(t)
	members := newGangMembers("job", 3, "cpu=1")
	c.Create(testcluster.NewNode("node", "cpu=2"), newPodGroup("job", 2), members[0], members[1])
	c.StartScheduler()
	c.WaitForMinBoundPodCount(2)
	for _, pod := range members[:2] {
		c.Update(pod, func() { pod.Status.Phase = corev1.PodSucceeded }, "status")
	}
	// This pod is bound only after the scheduler has seen both members finish.
	probe := testcluster.NewPod("probe", "cpu=2")
	c.Create(probe)
	c.WaitUntilBound(probe)
	c.Delete(probe)
	c.Create(members[2])
	c.WaitUntilBound(members[2])
}

// createGangAndKillSchedulerBetweenBinds leaves two of three members bound on a node with capacity for three,
// and returns the killed scheduler.
func createGangAndKillSchedulerBetweenBinds(c *testcluster.Cluster, group *gang.PodGroup) (scheduler *testcluster.Scheduler, members []*corev1.Pod) {
	members = newGangMembers(group.Name, 3, "cpu=1")
	allowBinds := c.RejectBinds(members[2].Name)
	c.Create(testcluster.NewNode("node", "cpu=3"), group, members[0], members[1], members[2])
	scheduler = c.StartScheduler()
	c.WaitForMinBoundPodCount(2)
	c.WaitUntilUnschedulable(members[2], testcluster.BindRejectionMessage)
	scheduler.Kill()
	allowBinds()
	return scheduler, members
}

func TestPartlyBoundGangIsScheduledFirstAfterRestart(t *testing.T) {
	c := testcluster.New(t)
	scheduler, members := createGangAndKillSchedulerBetweenBinds(c, newPodGroup("job", 3))
	// The queue would put this pod first, and it cannot preempt.
	competitor := testcluster.NewPod("competitor", "cpu=1")
	c.CreateFromYAML("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: non-preempting}, value: 10, preemptionPolicy: Never}")
	competitor.Spec.PriorityClassName = "non-preempting"
	c.WaitUntil(func() error { // admission reads classes from a cache
		_, err := c.Client.CoreV1().Pods(competitor.Namespace).Create(t.Context(), competitor, metav1.CreateOptions{})
		return err
	})
	scheduler.Start()
	c.WaitUntilUnschedulable(competitor, "Insufficient cpu")
	c.WaitUntilBound(members[2])
}

func TestPartlyBoundGangIsEvictedAfterRestart(t *testing.T) {
	c := testcluster.New(t)
	group := newPodGroup("job", 3)
	scheduler, members := createGangAndKillSchedulerBetweenBinds(c, group)
	c.Create(newPodOnNode("other", "node", "cpu=1"))
	c.Update(group, func() { group.Spec.ScheduleTimeoutSeconds = new(int32(1)) })
	scheduler.Start()
	for _, pod := range members[:2] {
		waitForEvent(t, c, pod, "GangTimeout", "only 2 of the 3 required members of gang default/job were bound")
		waitUntilTerminatingAndDelete(c, pod)
	}
	waitForMetric(c, scheduler, `kallot_evictions_total{cause="gang_timeout",result="evicted"}`, 2)
	waitForMetric(c, scheduler, `kallot_gang_timeouts_total{stage="binding"}`, 1)
	// The remaining member must not take the free capacity alone.
	c.WaitUntilUnschedulable(members[2], "1 of 3 members exist")
}

func TestPartlyBoundGangIsEvictedAfterFailedBind(t *testing.T) {
	c := testcluster.New(t)
	group, members := newPodGroup("job", 2), newGangMembers("job", 2, "cpu=1")
	group.Spec.ScheduleTimeoutSeconds = new(int32(2))
	c.RejectBinds(members[1].Name)
	c.Create(testcluster.NewNode("node"), group, members[0], members[1])
	c.StartScheduler()
	waitForEvent(t, c, members[0], "GangTimeout", "only 1 of the 2 required members")
	waitUntilTerminatingAndDelete(c, members[0])
}

func TestPermitTimeoutIsReported(t *testing.T) {
	c := testcluster.New(t)
	group, members := newPodGroup("job", 2), newGangMembers("job", 2, "cpu=1")
	group.Annotations = map[string]string{gang.AnnotationMode: string(gang.NonStrict)}
	group.Spec.ScheduleTimeoutSeconds = new(int32(1))
	members[1].Spec.NodeSelector = map[string]string{"node": "none"}
	c.Create(testcluster.NewNode("node"), group, members[0], members[1])
	scheduler := c.StartScheduler()
	waitForEvent(t, c, members[0], "GangTimeout", "the other members of gang default/job")
	assert.Regexp(t, `kallot_gang_timeouts_total\{stage="permit"\} [1-9]`, string(scheduler.FetchResponseBody("/metrics")))
}

// Most nodes fail node affinity, and the one that passes it has devices for one member.
func TestGangMessageReportsNodesClosestToFitting(t *testing.T) {
	c := newDRACluster(t, newPlainHardwareFactory(1, 3)())
	gpuNode := c.initialObjects.Nodes[0]
	c.Update(gpuNode, func() { gpuNode.Labels = map[string]string{"pool": "gpu"} })
	c.Create(testcluster.NewNode("a-cpu"), testcluster.NewNode("z-cpu"), newPodGroup("job", 2))
	var members []*corev1.Pod
	for i := range 2 {
		claim := workload.Claim(fmt.Sprint("job-", i), newPlainDeviceRequest(2))
		pod := withLabels(newPodWithClaims(claim.Name, claim), gang.LabelPodGroup, "job")
		pod.Spec.NodeSelector = map[string]string{"pool": "gpu"}
		c.Create(claim, pod)
		members = append(members, pod)
	}
	c.StartScheduler()
	// One member reserves the devices and is rejected at Permit with the other's cause.
	var message string
	c.WaitUntil(func() error {
		for _, pod := range members {
			message = c.WaitUntilUnschedulable(pod, "")
			if strings.Contains(message, "gang default/job: member") {
				return nil
			}
		}
		return fmt.Errorf("no member has the gang's message: %s", message)
	})
	assert.Contains(t, message, "0/3 nodes fit; on those that came closest: 1 cannot allocate all claims; devices: on "+gpuNode.Name)
	assert.Contains(t, message, "needs 2 devices")
	assert.NotContains(t, message, "affinity")
}
