package quota_test

import (
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/quota"
)

// Two teams have a min of 4 GPUs each. One borrows all 8, until the other submits
// a pod.
func Example() {
	exitOnError := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	newGPUList := func(n int64) corev1.ResourceList {
		return corev1.ResourceList{"nvidia.com/gpu": *resource.NewQuantity(n, resource.DecimalSI)}
	}
	ledger, err := quota.NewLedger(config.ElasticQuotaArgs{})
	exitOnError(err)
	exitOnError(ledger.SetNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}, Status: corev1.NodeStatus{Allocatable: newGPUList(8)}}))
	for _, team := range []string{"search", "vision"} {
		exitOnError(ledger.SetQuota(&quota.ElasticQuota{
			ObjectMeta: metav1.ObjectMeta{Namespace: team, Name: team},
			Spec:       quota.ElasticQuotaSpec{Min: newGPUList(4), Max: newGPUList(8)},
		}))
	}
	submitPod := func(team, name string) *quota.Prepared {
		pod, err := ledger.Prepare(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: team, Name: name, UID: types.UID(name)},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: newGPUList(4)}}}},
		})
		exitOnError(err)
		ledger.SetPrepared(pod)
		fmt.Println(name+":", ledger.Admit(pod))
		return pod
	}

	ledger.Reserve(submitPod("search", "index-1"))
	ledger.Reserve(submitPod("search", "index-2"))
	train := submitPod("vision", "train")
	submitPod("search", "index-3")

	// train fits its quota, but the node is full.
	freeGPUs := 0
	eviction, _ := ledger.Reclaim(train, quota.NodeTrial{
		Pods:    []types.UID{"index-1", "index-2"},
		Remove:  func(*corev1.Pod) { freeGPUs += 4 },
		Restore: func(*corev1.Pod) { freeGPUs -= 4 },
		Fits:    func() bool { return freeGPUs >= 4 },
	}, quota.Disruptions{})
	for _, victim := range eviction.Pods {
		fmt.Println("evict", victim.Name)
	}
	// Output:
	// index-1: admitted
	// index-2: admitted
	// train: admitted
	// index-3: quota "search" has insufficient capacity for the pod: nvidia.com/gpu used 8 + requested 4 > limit 4 (its share of the 8 available, with a min of 4)
	// evict index-2
}

// A team may use two devices of the class gpu. No Pod or Node object is involved.
func ExampleLedger_TryReserve() {
	exitOnError := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	key := quota.GetDeviceCountKey("gpu")
	ledger, err := quota.NewLedger(config.ElasticQuotaArgs{})
	exitOnError(err)
	exitOnError(ledger.SetCapacity(quota.Capacity{Name: "pool", Amounts: quota.Amounts{key: 8}}))
	exitOnError(ledger.SetQuota(&quota.ElasticQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "team"},
		Spec:       quota.ElasticQuotaSpec{Max: corev1.ResourceList{key: resource.MustParse("2")}},
	}))

	// The pending claim needs between one and four devices.
	claim := quota.Claim{
		ID:         quota.ClaimID{Name: "gpus"},
		MinAmounts: quota.Amounts{key: 1},
		Charge:     quota.Charge{Amounts: quota.Amounts{key: 4}},
	}
	exitOnError(ledger.SetClaim(claim))
	job, err := ledger.PrepareWorkload(quota.Workload{UID: "job", Group: "team", Claims: []quota.ClaimID{claim.ID}})
	exitOnError(err)
	ledger.SetPrepared(job)
	fmt.Println(ledger.Admit(job), "with a headroom of", ledger.GetHeadroom(job)[0].Remaining[key])

	device := quota.DeviceAllocationResult{Class: quota.DeviceClass{Name: "gpu"}}
	for _, results := range [][]quota.DeviceAllocationResult{{device, device, device}, {device, device}} {
		claim.Charge, err = ledger.ComputeCharge(results...)
		exitOnError(err)
		reason, err := ledger.TryReserve(job, claim)
		exitOnError(err)
		fmt.Println(len(results), "devices:", reason.Code)
	}
	// Output:
	// admitted with a headroom of 2
	// 3 devices: OverLimit
	// 2 devices: Fits
}
