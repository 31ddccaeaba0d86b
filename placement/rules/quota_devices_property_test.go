package rules

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// A deviceQuotaModel is the objects that an API server would store.
type deviceQuotaModel struct {
	random        *rand.Rand
	staticObjects []runtime.Object
	quotas        []*quota.ElasticQuota
	slices        map[string]*resourceapi.ResourceSlice
	pods          map[string]*corev1.Pod
	claims        map[string]*resourceapi.ResourceClaim
}

var modelClaimSpecs = []string{formatExactRequestClaimSpec("h100", 1), formatExactRequestClaimSpec("a100", 2), formatExactRequestClaimSpec("h100", 0), firstAvailableClaimSpec}

func newDeviceQuotaModel(seed uint64) *deviceQuotaModel {
	m := &deviceQuotaModel{
		random: rand.New(rand.NewPCG(seed, 0)), slices: map[string]*resourceapi.ResourceSlice{},
		pods: map[string]*corev1.Pod{}, claims: map[string]*resourceapi.ResourceClaim{},
	}
	for _, team := range []string{"x", "y"} {
		maximum := fmt.Sprintf("deviceclass/h100=%d,deviceclass/a100=%d,example.com/gpu=%d", 1+m.random.IntN(5), 1+m.random.IntN(5), 1+m.random.IntN(5))
		m.quotas = append(m.quotas, newDeviceQuota(team, "deviceclass/h100=1", maximum))
		m.staticObjects = append(m.staticObjects, m.quotas[len(m.quotas)-1])
		for i, spec := range modelClaimSpecs {
			template := newClaimTemplate(spec).(*resourceapi.ResourceClaimTemplate)
			template.Namespace, template.Name = team, fmt.Sprint("t", i)
			m.staticObjects = append(m.staticObjects, template)
		}
	}
	for _, node := range []string{"a", "b", "c"} {
		m.staticObjects = append(m.staticObjects, placetest.NewNode(node, ""))
		m.slices[node] = newGPUModelSlice(node, strings.Repeat("h100 ", 1+m.random.IntN(3))+strings.Repeat("a100 ", m.random.IntN(5)))
	}
	return m
}

func (m *deviceQuotaModel) generatePod(name string) *corev1.Pod {
	pod := placetest.NewPod(name, "example.com/gpu=1")
	if templateIndex := m.random.IntN(len(modelClaimSpecs) + 1); templateIndex < len(modelClaimSpecs) {
		pod = placetest.NewPod(name, "", placetest.WithSpec(fmt.Sprintf("resourceClaims: [{name: gpu, resourceClaimTemplateName: t%d}]", templateIndex)))
	}
	pod.Namespace = m.quotas[m.random.IntN(2)].Name
	pod.Spec.Priority = new(m.random.Int32N(3))
	return pod
}

func (m *deviceQuotaModel) removePod(name string) {
	delete(m.pods, name)
	maps.DeleteFunc(m.claims, func(_ string, claim *resourceapi.ResourceClaim) bool { return claim.Status.ReservedFor[0].Name == name })
}

// placePendingPods returns the number of pods that it placed.
func (m *deviceQuotaModel) placePendingPods(t *testing.T, s *placement.Simulator) (placedCount int) {
	var pending []*corev1.Pod
	for _, name := range slices.Sorted(maps.Keys(m.pods)) {
		if m.pods[name].Spec.NodeName == "" {
			pending = append(pending, m.pods[name])
		}
	}
	options := placement.Options{Preempt: m.random.IntN(2) == 0}
	uncached := placement.NewSimulator(s.Cluster().Fork()).Place(t.Context(), pending, placement.Options{Preempt: options.Preempt, NoCache: true})
	results := placement.NewSimulator(s.Cluster()).Place(t.Context(), pending, options).Results
	for i, result := range results {
		require.NoError(t, result.Err)
		require.Equal(t, uncached.Results[i].Node, result.Node)
		if result.Node == "" {
			continue
		}
		placedCount++
		m.pods[result.Pod.Name] = result.Pod.DeepCopy()
		m.pods[result.Pod.Name].Spec.NodeName = result.Node
		for _, obj := range result.Written {
			m.claims[obj.(*resourceapi.ResourceClaim).Name] = obj.(*resourceapi.ResourceClaim)
		}
	}
	for _, result := range results {
		for _, victim := range result.Victims {
			m.removePod(victim.Name)
		}
	}
	return placedCount
}

// newSimulatorFromShuffledObjects returns a simulator that has received the objects in a random order, and
// has been read between the events.
func (m *deviceQuotaModel) newSimulatorFromShuffledObjects(t *testing.T) *placement.Simulator {
	objects := slices.Clone(m.staticObjects)
	for _, name := range slices.Sorted(maps.Keys(m.slices)) {
		objects = append(objects, m.slices[name])
	}
	for _, name := range slices.Sorted(maps.Keys(m.pods)) {
		objects = append(objects, m.pods[name])
	}
	for _, name := range slices.Sorted(maps.Keys(m.claims)) {
		objects = append(objects, m.claims[name])
	}
	m.random.Shuffle(len(objects), func(i, j int) { objects[i], objects[j] = objects[j], objects[i] })
	s := newDeviceSimulator(t, "")
	for _, obj := range objects {
		require.NoError(t, s.Cluster().Set(obj))
		if m.random.IntN(4) == 0 {
			ForkQuotaLedger(s.Cluster())
		}
	}
	return s
}

// recountUsage returns the usage of team by key, from the allocated claims.
func (m *deviceQuotaModel) recountUsage(team string) map[string]int64 {
	usage := map[string]int64{}
	for _, claim := range m.claims {
		request := claim.Spec.Devices.Requests[0]
		for _, result := range claim.Status.Allocation.Devices.Results {
			switch {
			case claim.Namespace != team:
			case result.Request == "gpu/slow" || request.Exactly != nil && request.Exactly.DeviceClassName == "a100":
				usage["deviceclass/a100"]++
			default:
				usage["deviceclass/h100"]++
				usage["example.com/gpu"]++
			}
		}
	}
	return usage
}

func TestDeviceUsageEqualsRecount(t *testing.T) {
	placedCount, atMaxCount := 0, 0
	for seed := range uint64(10) {
		m := newDeviceQuotaModel(seed)
		s := m.newSimulatorFromShuffledObjects(t)
		for step := range 30 {
			switch name, node := fmt.Sprint("p", m.random.IntN(12)), string(rune('a'+m.random.IntN(3))); {
			case step%5 == 4:
				placedCount += m.placePendingPods(t, s)
			case step%7 == 6:
				m.slices[node] = newGPUModelSlice(node, strings.Repeat("h100 ", m.random.IntN(4))+"a100 a100")
				require.NoError(t, s.Cluster().Set(m.slices[node]))
			case m.pods[name] == nil:
				m.pods[name] = m.generatePod(name)
				require.NoError(t, s.Cluster().Set(m.pods[name]))
			default:
				s.Cluster().Remove(m.pods[name])
				m.removePod(name)
			}
			restarted := m.newSimulatorFromShuffledObjects(t)
			for _, teamQuota := range m.quotas {
				status, usage := getQuotaStatus(t, s.Cluster(), teamQuota.Name), m.recountUsage(teamQuota.Name)
				require.Equal(t, getQuotaStatus(t, restarted.Cluster(), teamQuota.Name), status, "seed %d, step %d", seed, step)
				for key, maximum := range teamQuota.Spec.Max {
					require.Equal(t, usage[string(key)], getAmount(status.Used, string(key)), "seed %d, step %d, %s", seed, step, key)
					require.LessOrEqual(t, usage[string(key)], maximum.Value(), "seed %d, step %d, %s", seed, step, key)
					if usage[string(key)] == maximum.Value() {
						atMaxCount++
					}
				}
			}
			if m.random.IntN(6) == 0 {
				s = restarted
			}
		}
	}
	require.Greater(t, placedCount, 20)
	require.Greater(t, atMaxCount, 20)
}
