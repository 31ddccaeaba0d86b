package numa_test

import (
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/numa"
)

// newTwoSocketTopology returns a topology with a zone of four cores in each socket, and CPU 0 reserved.
func newTwoSocketTopology() *numa.Topology {
	reserved, _ := numa.ParseCPUSet("0")
	machine := numa.Machine{Zones: []numa.Zone{{ID: 0}, {ID: 1}}, Reserved: reserved}
	for id := range 16 {
		machine.CPUs = append(machine.CPUs, numa.CPU{ID: id, Core: id / 2, Socket: id / 8, Zone: id / 8})
	}
	topology, err := numa.NewTopology(machine)
	if err != nil {
		log.Fatal(err)
	}
	return topology
}

func Example() {
	ledger, err := numa.NewLedger(config.NodeNUMAResourceArgs{})
	if err != nil {
		log.Fatal(err)
	}
	ledger.SetTopology("node-a", newTwoSocketTopology())

	for _, uid := range []types.UID{"db-0", "db-1", "db-2"} {
		pod, err := ledger.Prepare(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				UID:         uid,
				Labels:      map[string]string{"koordinator.sh/qosClass": "LSR"},
				Annotations: map[string]string{numa.AnnotationTopologySpec: `{"numaTopologyPolicy":"SingleNUMANode"}`},
			},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("6")},
			}}}},
		})
		if err != nil {
			log.Fatal(err)
		}
		if allocation, reason := ledger.Reserve(pod, "node-a", nil); reason.Code == numa.Fits {
			fmt.Println(uid, allocation.Annotations()[numa.AnnotationResourceStatus])
		} else {
			fmt.Println(uid, reason.Code)
		}
	}
	// Output:
	// db-0 {"cpuset":"8-13","numaNodeResources":[{"node":1,"resources":{"cpu":"6"}}]}
	// db-1 {"cpuset":"2-7","numaNodeResources":[{"node":0,"resources":{"cpu":"6"}}]}
	// db-2 InsufficientCPUs
}

// Four CPUs fit in one zone of an empty machine, so a kubelet rejects a split across two.
func ExampleSolve() {
	input := numa.Problem{
		Zones:   2,
		Policy:  numa.Restricted,
		Demands: []numa.Demand{{Need: 4, Free: []int64{3, 3}, Capacity: []int64{8, 8}}},
	}
	for _, input.Kubelet = range []bool{false, true} {
		solution, err := numa.Solve(&input)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s %02b\n", solution.Reason.Code, solution.Zones)
	}
	// Output:
	// Fits 11
	// KubeletWouldRefuse 00
}

func ExampleTopology_PickCPUs() {
	request := numa.CPURequest{Count: 4, Bind: config.CPUBindPolicySpreadByPCPUs}
	cpus, reason, err := newTwoSocketTopology().PickCPUs(request, numa.HeldCPUs{})
	fmt.Println(cpus, reason.Code, err)
	// Output: 8,10,12,14 Fits <nil>
}
