package deviceshare_test

import (
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/numa"
)

func mustSucceed[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func decodeYAML[T any](text string) *T {
	object := new(T)
	return mustSucceed(object, yaml.UnmarshalStrict([]byte(text), object))
}

const twoGPUsYAML = `
metadata: {name: node-1}
spec:
  devices:
  - type: gpu
    minor: 0
    health: true
    topology: {nodeID: 1, pcieID: p1}
    resources: &gpu {koordinator.sh/gpu-core: 100, koordinator.sh/gpu-memory-ratio: 100, koordinator.sh/gpu-memory: 16Gi}
  - {type: gpu, minor: 1, health: false, topology: {nodeID: 0, pcieID: p0}, resources: *gpu}
`

// Two pods share the one healthy GPU, which has too little free memory for a third.
func Example() {
	ledger := mustSucceed(deviceshare.NewLedger(config.DeviceShareArgs{}))
	if err := ledger.SetDevice(decodeYAML[deviceshare.Device](twoGPUsYAML)); err != nil {
		log.Fatal(err)
	}
	for _, uid := range []string{"a", "b", "c"} {
		prepared := mustSucceed(ledger.Prepare(decodeYAML[corev1.Pod](`
metadata: {uid: ` + uid + `}
spec: {containers: [{resources: {requests: {koordinator.sh/gpu-memory: 6Gi}}}]}`)))

		allocation, reason := ledger.Reserve(prepared, "node-1", numa.Zones{})
		if reason.Refused() {
			fmt.Println(reason)
			continue
		}
		fmt.Println(allocation.Annotations()[deviceshare.AnnotationAllocated])
	}
	// Output:
	// {"gpu":[{"minor":0,"resources":{"koordinator.sh/gpu-memory":"6Gi","koordinator.sh/gpu-memory-ratio":"37"}}]}
	// {"gpu":[{"minor":0,"resources":{"koordinator.sh/gpu-memory":"6Gi","koordinator.sh/gpu-memory-ratio":"37"}}]}
	// too few GPUs have enough free capacity
}

// The only healthy GPU is in zone 1, so the pod's cpu comes from there too.
func ExampleLedger_Provider() {
	deviceLedger := mustSucceed(deviceshare.NewLedger(config.DeviceShareArgs{}))
	if err := deviceLedger.SetDevice(decodeYAML[deviceshare.Device](twoGPUsYAML)); err != nil {
		log.Fatal(err)
	}
	numaLedger := mustSucceed(numa.NewLedger(config.NodeNUMAResourceArgs{}))
	eightCPUs := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8")}
	numaLedger.SetTopology("node-1", mustSucceed(numa.NewTopology(numa.Machine{Zones: []numa.Zone{{ID: 0, Allocatable: eightCPUs}, {ID: 1, Allocatable: eightCPUs}}})))

	pod := decodeYAML[corev1.Pod](`
metadata:
  uid: a
  annotations: {scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy":"SingleNUMANode"}'}
spec: {containers: [{resources: {requests: {cpu: 2, nvidia.com/gpu: 1}}}]}`)
	numaPrepared, devicePrepared := mustSucceed(numaLedger.Prepare(pod)), mustSucceed(deviceLedger.Prepare(pod))

	provider := deviceLedger.Provider(devicePrepared, "node-1")
	defer provider.Close()
	numaAllocation, reason := numaLedger.Reserve(numaPrepared, "node-1", provider)
	fmt.Println(reason, "in zone", numaAllocation.Zones[0].ID)

	zones, _ := numaLedger.Zones(numaPrepared, "node-1", provider)
	deviceAllocation, deviceReason := deviceLedger.Reserve(devicePrepared, "node-1", zones)
	if deviceReason.Refused() {
		numaLedger.Release(numaPrepared)
		return
	}
	fmt.Println(deviceReason, "on GPU", deviceAllocation[deviceshare.GPU][0].Minor)
	// Output:
	// fits in zone 1
	// fits on GPU 0
}
