package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// workerPodsPerNode is the number of worker pods that fit on a node. Each requests 4
// exclusive CPUs and one GPU, within a quota.
const workerPodsPerNode = 4

// createNodesWithInflatedCapacity creates nodeCount nodes that advertise ten times their real capacity, so that
// only the plugins prevent a CPU or GPU from being allocated twice.
func createNodesWithInflatedCapacity(t *testing.T, c *testcluster.Cluster, nodeCount int) {
	var objects []testcluster.Object
	for i := range nodeCount {
		name := fmt.Sprint("machine-", i)
		objects = append(objects, testcluster.NewNode(name, "cpu=160", gpuResource+"=4000"), newTwoZoneNUMATopology(t, name), newNodeGPUDevices(name, workerPodsPerNode))
	}
	testcluster.CreateAll(c, objects)
}

func newExclusiveCPUAndGPUPods(prefix string, podCount int) (pods []*corev1.Pod) {
	for i := range podCount {
		pods = append(pods, withExclusiveCPUs(newPodInQuota("team", fmt.Sprint(prefix, "-", i), "cpu=4", gpuResource+"=100")))
	}
	return pods
}

func newTeamQuotaForPodCount(podCount int) *quota.ElasticQuota {
	return newQuota("team", "cpu=0", fmt.Sprint("cpu=", 4*podCount))
}

// requireExclusiveCPUsAndGPUs checks that each worker has its own CPUs, and its own GPU in their zone.
func requireExclusiveCPUsAndGPUs(t *testing.T, bound []corev1.Pod) {
	t.Helper()
	owners := map[string]string{}
	recordOwner := func(pod *corev1.Pod, kind string, id int) {
		key := fmt.Sprint(pod.Spec.NodeName, " ", kind, " ", id)
		require.Empty(t, owners[key], "%s is also allocated to %s", key, pod.Name)
		owners[key] = pod.Name
	}
	for i := range bound {
		pod := &bound[i]
		cpus, gpus := getAllocatedCPUs(t, pod).List(), getAllocatedGPUs(t, pod)
		require.Len(t, cpus, 4, pod.Name)
		require.Len(t, gpus, 1, pod.Name)
		recordOwner(pod, "GPU", gpus[0])
		for _, cpu := range cpus {
			recordOwner(pod, "CPU", cpu)
			require.Equal(t, gpus[0]/2, cpu/8, "the zones of pod %s", pod.Name)
		}
	}
}

// waitUntilBoundOrRejected waits until each pod is bound or has been rejected.
func waitUntilBoundOrRejected(c *testcluster.Cluster, pods []*corev1.Pod) {
	for _, pod := range pods {
		waitForValue(c, pod, true, func() bool { return len(pod.Status.Conditions) > 0 })
	}
}

// The quota first admits fewer workers than fit on the nodes, and then more. First the
// quota must be used exactly, and then every CPU and GPU.
func TestPluginsRecoverFromKillInBurst(t *testing.T) {
	const (
		nodeCount     = 25
		quotaPodCount = 80
		gangCount     = 10
		gangSize      = 4
	)
	c := testcluster.New(t)
	createNodesWithInflatedCapacity(t, c, nodeCount)
	team, pods := newTeamQuotaForPodCount(quotaPodCount), newExclusiveCPUAndGPUPods("worker", 110)
	c.Create(team)
	for i, pod := range pods[:gangCount*gangSize] {
		name := fmt.Sprint("gang-", i%gangCount)
		withLabels(pod, gang.LabelPodGroup, name)
		if i < gangCount {
			c.Create(newPodGroup(name, gangSize))
		}
	}
	// The binding of one gang member is rejected, so that a gang is partly bound when the
	// scheduler is killed.
	pods[0].Name = "straggler"
	allowBinds := c.RejectBinds("straggler")
	testcluster.CreateAll(c, pods[:gangCount*gangSize])
	testcluster.CreateAll(c, pods[gangCount*gangSize:quotaPodCount])

	scheduler := c.NewScheduler()
	watch, err := c.Client.CoreV1().Pods("").Watch(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName!=", LabelSelector: gang.LabelPodGroup + "=gang-0"})
	require.NoError(t, err)
	defer watch.Stop()
	scheduler.Start()
	<-watch.ResultChan()
	scheduler.Kill()
	t.Logf("%d of %d pods were bound at the kill", len(c.ListBoundPods()), quotaPodCount)

	allowBinds()
	scheduler.Start()
	requireExclusiveCPUsAndGPUs(t, c.WaitForMinBoundPodCount(quotaPodCount)) // implies that every gang is complete
	testcluster.CreateAll(c, pods[quotaPodCount:])
	waitUntilBoundOrRejected(c, pods)
	require.Len(t, c.ListBoundPods(), quotaPodCount)
	waitForQuotaCPUUsage(c, team, 4*quotaPodCount)

	c.Update(team, func() { team.Spec.Max = newTeamQuotaForPodCount(len(pods)).Spec.Max })
	c.WaitForMinBoundPodCount(nodeCount * workerPodsPerNode)
	waitForQuotaCPUUsage(c, team, 4*nodeCount*workerPodsPerNode)
	requireExclusiveCPUsAndGPUs(t, c.ListBoundPods())
}

func TestPluginsReleaseAfterFailedBind(t *testing.T) {
	c := testcluster.New(t)
	createNodesWithInflatedCapacity(t, c, 1)
	team := newTeamQuotaForPodCount(workerPodsPerNode)
	c.Create(team)
	c.StartScheduler()

	allowBinds, failing := c.RejectBinds("failing"), newExclusiveCPUAndGPUPods("failing", 1)[0]
	c.Create(failing)
	c.WaitUntilUnschedulable(failing, testcluster.BindRejectionMessage)
	require.NotEmpty(t, failing.Annotations[deviceshare.AnnotationAllocated], "it was annotated before the bind")

	// These pods need all resources that the failed pod reserved, which its annotations
	// still list.
	succeeding := newExclusiveCPUAndGPUPods("succeeding", workerPodsPerNode)
	testcluster.CreateAll(c, succeeding)
	requireExclusiveCPUsAndGPUs(t, c.WaitForMinBoundPodCount(workerPodsPerNode))
	allowBinds()
	c.WaitUntilUnschedulable(failing, "team")

	c.Delete(succeeding[workerPodsPerNode-1])
	c.WaitUntilBound(failing)
	requireExclusiveCPUsAndGPUs(t, c.ListBoundPods())
	waitForQuotaCPUUsage(c, team, 4*workerPodsPerNode)
}

func TestGangCompletesAfterFailedBind(t *testing.T) {
	c := testcluster.New(t)
	members := newGangMembers("job", 3, "cpu=1")
	allowBinds := c.RejectBinds(members[1].Name)
	c.Create(testcluster.NewNode("node", "cpu=3"), newPodGroup("job", 3), members[0], members[1], members[2])
	c.StartScheduler()
	c.WaitUntilUnschedulable(members[1], testcluster.BindRejectionMessage)
	allowBinds()
	c.WaitForMinBoundPodCount(3)
}

func TestPluginsReleasePodsDeletedAtPermit(t *testing.T) {
	c := testcluster.New(t)
	createNodesWithInflatedCapacity(t, c, 1)
	team := newTeamQuotaForPodCount(workerPodsPerNode)
	group := newPodGroup("job", workerPodsPerNode+1)
	members := newExclusiveCPUAndGPUPods("member", workerPodsPerNode+1)
	group.Annotations = map[string]string{gang.AnnotationMode: string(gang.NonStrict)}
	members[workerPodsPerNode].Spec.NodeSelector = map[string]string{"node": "none"}
	c.Create(team, group)
	for _, pod := range members {
		c.Create(withLabels(pod, gang.LabelPodGroup, "job"))
	}
	c.StartScheduler()
	for _, pod := range members[:workerPodsPerNode] {
		waitUntilPodAtPermit(c, pod)
	}

	others := newExclusiveCPUAndGPUPods("other", workerPodsPerNode)
	testcluster.CreateAll(c, others)
	c.WaitUntilUnschedulable(others[0], "team")
	for _, pod := range members {
		c.Delete(pod)
	}
	bound := c.WaitForMinBoundPodCount(workerPodsPerNode)
	requireExclusiveCPUsAndGPUs(t, bound)
	for i := range bound {
		assert.Empty(t, bound[i].Labels[gang.LabelPodGroup])
	}
	waitForValue(c, team, `{"cpu":"16"}`, func() string { return team.Annotations["quota.scheduling.koordinator.sh/request"] })
}
