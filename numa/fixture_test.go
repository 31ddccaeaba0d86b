package numa

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/numa/internal/zonesolver"
)

const (
	fullPCPUs     = config.CPUBindPolicyFullPCPUs
	spreadByPCPUs = config.CPUBindPolicySpreadByPCPUs

	requiredFullPCPUsSpec = `{"requiredCPUBindPolicy":"FullPCPUs"}`
	requiredSpreadSpec    = `{"requiredCPUBindPolicy":"SpreadByPCPUs"}`
	preferredSpreadSpec   = `{"preferredCPUBindPolicy":"SpreadByPCPUs"}`
)

func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parseCPUs(text string) CPUSet { return mustSucceed(ParseCPUSet(text)) }

// parseResources reads "cpu=4,memory=8Gi".
func parseResources(text string) corev1.ResourceList {
	result := corev1.ResourceList{}
	for _, pair := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) {
		name, value, _ := strings.Cut(pair, "=")
		result[corev1.ResourceName(name)] = resource.MustParse(value)
	}
	return result
}

// newMachine returns a machine with one socket and one 32Gi zone for each list of
// core sizes. CPUs are numbered core by core.
func newMachine(coreSizesByZone ...[]int) Machine {
	var m Machine
	for z, cores := range coreSizesByZone {
		first := len(m.CPUs)
		for core, threads := range cores {
			for range threads {
				m.CPUs = append(m.CPUs, CPU{ID: len(m.CPUs), Core: core, Socket: z, Zone: z})
			}
		}
		m.Zones = append(m.Zones, Zone{ID: z, Allocatable: parseResources(fmt.Sprintf("cpu=%d,memory=32Gi", len(m.CPUs)-first))})
	}
	return m
}

// newTwoZoneMachine returns a machine with the CPUs 0-7 and 8-15.
func newTwoZoneMachine() Machine { return newMachine([]int{2, 2, 2, 2}, []int{2, 2, 2, 2}) }

// newRandomMachine returns a machine with sparse IDs, any nesting of sockets and
// zones, and sometimes cores of different sizes.
func newRandomMachine(rng *rand.Rand) Machine {
	var m Machine
	ids := rng.Perm(200)
	threads := 1 << rng.IntN(3)
	hasMixedCoreSizes := rng.IntN(3) == 0
	socket, core := 0, 0
	for z := range 1 + rng.IntN(4) {
		zone := z*50 + rng.IntN(50)
		m.Zones = append(m.Zones, Zone{ID: zone, Allocatable: parseResources("memory=32Gi")})
		socket += rng.IntN(2)
		for range rng.IntN(7) + max(1-z, 0) {
			core += 1 + rng.IntN(3)
			if rng.IntN(12) == 0 {
				socket++
			}
			if hasMixedCoreSizes {
				threads = 1 + rng.IntN(4)
			}
			for range threads {
				m.CPUs = append(m.CPUs, CPU{ID: ids[len(m.CPUs)], Core: core, Socket: socket, Zone: zone})
			}
		}
	}
	m.Reserved = sampleCPUs(rng, m, 0.05)
	return m
}

func sampleCPUs(rng *rand.Rand, m Machine, probability float64) (set CPUSet) {
	for _, cpu := range m.CPUs {
		if rng.Float64() < probability {
			set = set.Union(parseCPUs(fmt.Sprint(cpu.ID)))
		}
	}
	return set
}

type testPod struct{ *corev1.Pod }

// newBurstablePod returns a Burstable pod that requests no CPU binding.
func newBurstablePod(name, requests string) testPod {
	return testPod{&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: name, UID: types.UID(name),
			Labels: map[string]string{}, Annotations: map[string]string{},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: parseResources(requests)}}}},
	}}
}

func newCPUBindingPod(name, requests string) testPod {
	return newBurstablePod(name, requests).withLabel("koordinator.sh/qosClass", "LSR")
}

func (p testPod) withLabel(key, value string) testPod      { p.Labels[key] = value; return p }
func (p testPod) withAnnotation(key, value string) testPod { p.Annotations[key] = value; return p }
func (p testPod) withResourceSpec(text string) testPod {
	return p.withAnnotation(AnnotationResourceSpec, text)
}
func (p testPod) withTopologySpec(text string) testPod {
	return p.withAnnotation(AnnotationTopologySpec, text)
}

func (p testPod) withGuaranteedQOS() testPod {
	resources := &p.Spec.Containers[0].Resources
	resources.Limits = resources.Requests
	return p
}

// withPodLevelResources copies the first container's resources to spec.resources.
func (p testPod) withPodLevelResources() testPod {
	p.Spec.Resources = p.Spec.Containers[0].Resources.DeepCopy()
	return p
}

func (p testPod) withPhase(phase corev1.PodPhase) testPod { p.Status.Phase = phase; return p }

func (p testPod) cloneAsBound(node, statusAnnotation string) testPod {
	p = testPod{p.DeepCopy()}
	p.Spec.NodeName = node
	return p.withAnnotation(AnnotationResourceStatus, statusAnnotation)
}

// newBoundPodWithCPUSet returns a pod bound to node "n" that has the CPUs in set.
func newBoundPodWithCPUSet(set string) testPod {
	return newCPUBindingPod("cpus-"+set, fmt.Sprintf("cpu=%d", parseCPUs(set).Len())).cloneAsBound("n", fmt.Sprintf(`{"cpuset":%q}`, set))
}

// newBoundPodInZone returns a pod bound to node "n" that has requests allocated in zone.
func newBoundPodInZone(zone int, requests string) testPod {
	status := encodeJSON(Allocation{Zones: []ZoneAllocation{{zone, parseResources(requests)}}})
	return newBurstablePod(fmt.Sprint("running-", zone), requests).cloneAsBound("n", status)
}

func newNode(name string, labels map[string]string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Status:     corev1.NodeStatus{Allocatable: parseResources("cpu=16,memory=64Gi")},
	}
}

func newLedger(t testing.TB, args config.NodeNUMAResourceArgs) *Ledger {
	t.Helper()
	ledger, err := NewLedger(args)
	require.NoError(t, err)
	return ledger
}

// formatZones writes an allocation's zones as "0:cpu=2,memory=1Gi 1:cpu=2".
func formatZones(a Allocation) string {
	text := strings.NewReplacer(`{"node":`, "", `,"resources":{`, ":", `":"`, "=", "}},", " ", `"`, "", "}", "").Replace(encodeJSON(a.Zones))
	return strings.TrimPrefix(strings.Trim(text, "[]"), "null")
}

// fakeDeviceProvider is a Provider that requests requestedCount devices.
type fakeDeviceProvider struct {
	requestedCount          int64
	freeByZone, totalByZone []int64
	preferredZones          ZoneSet
}

func (d *fakeDeviceProvider) Offer(_ []int, offer *Offer) {
	offer.Zones = zonesolver.FindZonesWithAtLeast(d.totalByZone, 1)
	offer.Favorite, offer.Bonus = d.preferredZones, 500
	freeByZone, capacity := offer.Demand(d.requestedCount)
	copy(freeByZone, d.freeByZone)
	copy(capacity, d.totalByZone)
}

func (d *fakeDeviceProvider) Fits(zones ZoneSet) bool {
	return zonesolver.SumAmounts(d.freeByZone, zones) >= d.requestedCount
}
