package numa

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/config"
)

func TestEqualKeysGetEqualResults(t *testing.T) {
	rng, ledger := rand.New(rand.NewPCG(21, 22)), newLedger(t, config.NodeNUMAResourceArgs{})
	const nodeCount = 60
	for i := range nodeCount {
		name, m := strconv.Itoa(i), newRandomMachine(rng)
		if i%2 == 0 {
			m.Kubelet = Kubelet{TopologyPolicy: topologyPolicies[rng.IntN(3)], Scope: []Scope{PodScope, ContainerScope}[rng.IntN(2)], HasStaticMemoryPolicy: i%4 == 0}
		}
		require.NoError(t, ledger.SetNode(newRandomNode(rng, name)))
		ledger.SetTopology(name, mustSucceed(NewTopology(m)))
		ledger.Reserve(mustSucceed(ledger.Prepare(newRandomPod(rng, "running-"+name).Pod)), name, nil)
	}
	results, repeatCount := map[string]string{}, 0
	for i := range 1500 {
		pod := newRandomPod(rng, fmt.Sprint("p", i))
		firstContainerResources := &pod.Spec.Containers[0].Resources
		firstContainerResources.Requests["cpu"], firstContainerResources.Requests["memory"] = parseResources("cpu=" + []string{"2", "5"}[rng.IntN(2)])["cpu"], resource.MustParse("9Gi")
		switch rng.IntN(5) {
		case 4:
			pod.withPodLevelResources()
		case 0:
			pod.Spec.InitContainers = pod.Spec.Containers
		case 1:
			pod.Spec.Containers = append(pod.Spec.Containers, pod.Spec.Containers...)
		case 2:
			pod.withTopologySpec(fmt.Sprintf(`{"numaTopologyPolicy":%q}`, topologyPolicies[rng.IntN(3)]))
		}
		p, result := mustSucceed(ledger.Prepare(pod.Pod)), ""
		for i := range nodeCount {
			zones, reason := ledger.Zones(p, strconv.Itoa(i), nil)
			result += fmt.Sprint(zones.Set, reason.Code, ledger.Score(p, strconv.Itoa(i), nil), ";")
		}
		if expected, ok := results[p.Key()]; ok {
			require.Equal(t, expected, result)
			repeatCount++
		}
		results[p.Key()] = result
	}
	require.Greater(t, repeatCount, 1000, "a pod's name is no part of its key")
}

// Each node differs from the others in few inputs, so that a key which omits one is detected.
func TestEqualNodeKeysGetEqualResults(t *testing.T) {
	rng, ledger := rand.New(rand.NewPCG(23, 24)), newLedger(t, config.NodeNUMAResourceArgs{})
	var pods []*Prepared
	for i := range 40 {
		pods = append(pods, mustSucceed(ledger.Prepare(newRandomPod(rng, fmt.Sprint("pending-", i)).Pod)))
	}
	resultsByKey, repeatCount := map[string]string{}, 0
	for i := range 1200 {
		name, machine := strconv.Itoa(i), newTwoZoneMachine()
		switch rng.IntN(6) {
		case 0:
			machine.Kubelet = Kubelet{
				TopologyPolicy: topologyPolicies[rng.IntN(3)], Scope: []Scope{PodScope, ContainerScope}[rng.IntN(2)],
				HasStaticMemoryPolicy: rng.IntN(2) == 0, FullPCPUsOnly: rng.IntN(2) == 0, SharesCPUs: rng.IntN(2) == 0,
			}
		case 1:
			machine.Reserved = sampleCPUs(rng, machine, 0.1)
		case 2:
			machine = newRandomMachine(rng)
		}
		require.NoError(t, ledger.SetNode(newRandomNode(rng, name)))
		ledger.SetTopology(name, mustSucceed(NewTopology(machine)))
		switch rng.IntN(3) {
		case 0:
			status := fmt.Sprintf(`{"cpuset":"%d,%d"}`, 4*rng.IntN(4), 1+4*rng.IntN(4))
			require.NoError(t, ledger.SetPod(newCPUBindingPod("bound-"+name, "cpu=2").cloneAsBound(name, status).Pod))
		case 1:
			ledger.Reserve(mustSucceed(ledger.Prepare(newBurstablePod("assumed-"+name, fmt.Sprintf("cpu=%d", 1+rng.IntN(2))).Pod)), name, nil)
		}
		key, results := ledger.NodeEquivalenceKey(name), ""
		if key == "" {
			continue
		}
		for _, pod := range pods {
			zones, _ := ledger.Zones(pod, name, nil)
			results += fmt.Sprint(zones, ledger.Filter(pod, name, nil).Code, ledger.Score(pod, name, nil), ";")
		}
		if expected, found := resultsByKey[key]; found {
			require.Equal(t, expected, results, "node %s", name)
			repeatCount++
		}
		resultsByKey[key] = results
	}
	require.Greater(t, repeatCount, 300)
}
