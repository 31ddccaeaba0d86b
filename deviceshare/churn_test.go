package deviceshare_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/internal/churn"
)

const churnNodeCount, churnPodCount = 40, 400

// A clusterModel sends events to a ledger, and stores the objects as an API server would.
type clusterModel struct {
	*testing.T
	randomSource
	ledger          *deviceshare.Ledger
	deviceTemplates []*deviceshare.Device
	podTemplates    []*corev1.Pod
	devices         map[string]*deviceshare.Device
	nodes           map[string]*corev1.Node
	pods            map[types.UID]*corev1.Pod
}

func (model *clusterModel) applyRandomEvent() {
	nodeName, uid := fmt.Sprint("node", model.IntN(churnNodeCount)), types.UID(fmt.Sprint("pod", model.IntN(churnPodCount)))
	switch eventSelector := model.IntN(40); {
	case eventSelector < 3:
		device := *model.deviceTemplates[model.IntN(len(model.deviceTemplates))]
		device.Name, model.devices[nodeName] = nodeName, &device
		require.NoError(model, model.ledger.SetDevice(&device))
	case eventSelector < 4:
		delete(model.devices, nodeName)
		model.ledger.RemoveDevice(nodeName)
	case eventSelector < 6:
		node := newTestNode(map[string]string{deviceshare.LabelModel: []string{"H100", "T4"}[model.IntN(2)]})
		node.Name, model.nodes[nodeName] = nodeName, node
		require.NoError(model, model.ledger.SetNode(node))
	case eventSelector < 7:
		delete(model.nodes, nodeName)
		model.ledger.RemoveNode(nodeName)
	case eventSelector < 15:
		delete(model.pods, uid)
		model.ledger.RemovePod(uid)
	case model.pods[uid] != nil:
		require.NoError(model, model.ledger.SetPod(model.pods[uid]))
	default:
		model.schedulePod(uid, nodeName)
	}
}

func (model *clusterModel) schedulePod(uid types.UID, nodeName string) {
	pod := *model.podTemplates[model.IntN(len(model.podTemplates))]
	pod.UID = uid
	p := preparePod(model, model.ledger, &pod)
	if model.hasChanceOneIn(10) { // another scheduler binds the pod
		model.pods[uid] = newBoundPodCopy(&pod, nodeName, nil)
		require.NoError(model, model.ledger.SetPod(model.pods[uid]))
		return
	}
	allocation, reason := model.ledger.Reserve(p, nodeName, anyZones)
	if reason.Code != deviceshare.Fits || model.hasChanceOneIn(4) {
		model.ledger.Release(p)
		return
	}
	model.pods[uid] = newBoundPodCopy(&pod, nodeName, allocation)
	require.NoError(model, model.ledger.SetPod(model.pods[uid]))
}

func (model *clusterModel) rebuildLedgerAndResetDevicelessNodes() *deviceshare.Ledger {
	ledger := newLedger(model, config.DeviceShareArgs{}, nil)
	for _, pod := range model.pods {
		require.NoError(model, ledger.SetPod(pod))
	}
	for _, device := range model.devices {
		require.NoError(model, ledger.SetDevice(device))
	}
	for name, node := range model.nodes {
		require.NoError(model, ledger.SetNode(node))
		// wasDeviceObjectRemoved is the only state that depends on earlier events, so reset it.
		if model.devices[name] == nil {
			model.ledger.RemoveNode(name)
			require.NoError(model, model.ledger.SetNode(node))
		}
	}
	return ledger
}

func (model *clusterModel) formatReserveAndScoreResults(ledger *deviceshare.Ledger) (lines []string) {
	for _, pod := range model.podTemplates {
		p := preparePod(model, ledger, pod)
		for i := range churnNodeCount {
			name := fmt.Sprint("node", i)
			allocation, reason := ledger.Fork().Reserve(p, name, anyZones)
			lines = append(lines, fmt.Sprint(name, reason, formatAllocation(allocation), ledger.Score(p, name, anyZones)))
		}
	}
	return lines
}

func TestChurn(t *testing.T) {
	model := &clusterModel{T: t, randomSource: newRandomSource(1), ledger: newLedger(t, config.DeviceShareArgs{}, nil), deviceTemplates: []*deviceshare.Device{newEightGPUDevice(withVFsAndGPUID)}}
	model.podTemplates = []*corev1.Pod{newPod("vf", "rdma=1", hintAnnotationKey, `{"rdma":{"vfSelector":{}}}`)}
	model.deviceTemplates = append(model.deviceTemplates, newNPUDevice())
	model.podTemplates = append(model.podTemplates, newPod("npu", "gpu-memory=1Gi huawei.com/npu-core=3"), newPod("cores", "huawei.com/npu-core=3"))
	for range 20 {
		ref, device := newRandomMachine(model.randomSource)
		model.deviceTemplates, model.podTemplates = append(model.deviceTemplates, device), append(model.podTemplates, ref.generatePodAndSetRequests(model.randomSource, "template"))
	}
	model.devices = map[string]*deviceshare.Device{}
	model.nodes = map[string]*corev1.Node{}
	model.pods = map[types.UID]*corev1.Pod{}
	heapBefore := churn.MeasureLiveHeap()

	newLedgerReader := func(pod *corev1.Pod) func(int) {
		p := preparePod(t, model.ledger, pod)
		return func(callIndex int) {
			name := fmt.Sprint("node", callIndex%churnNodeCount)
			model.ledger.Filter(p, name, anyZones)
			model.ledger.Score(p, name, anyZones)
			fork := model.ledger.Fork()
			filterReason := fork.Filter(p, name, anyZones)
			_, reason := fork.Reserve(p, name, anyZones)
			assert.Equal(t, filterReason, reason)
		}
	}
	for range churn.IterateEventsWithReaders(t, 10_000, newLedgerReader(model.podTemplates[0]), newLedgerReader(model.podTemplates[1])) {
		model.applyRandomEvent()
	}
	require.Equal(t, model.formatReserveAndScoreResults(model.rebuildLedgerAndResetDevicelessNodes()), model.formatReserveAndScoreResults(model.ledger))

	for uid := range model.pods {
		model.ledger.RemovePod(uid)
	}
	for i := range churnNodeCount {
		model.ledger.RemoveDevice(fmt.Sprint("node", i))
		model.ledger.RemoveNode(fmt.Sprint("node", i))
	}
	model.devices = nil
	model.nodes = nil
	model.pods = nil
	require.Zero(t, model.ledger.CountEntries())
	heapBefore.AssertGrowthBelow(t, 256<<10, model)
}
