package benchmarks

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
	"github.com/kallot/kallot/quota"
)

// loadDeviceQuotaCluster returns a cluster of GPU nodes with the claim template "gpu". If
// hasQuota is true, the template's namespace has a quota that does not bind.
func loadDeviceQuotaCluster(b *testing.B, gpuCluster *workload.Cluster, hasQuota bool) *placement.Cluster {
	claim := workload.Claim("", workload.Request("gpu", workload.GPUClass, 1))
	objects := []runtime.Object{&resourceapi.ResourceClaimTemplate{Namespace: "ns", Name: "gpu", Spec: resourceapi.ResourceClaimTemplateSpec{Spec: claim.Spec}}}
	for _, node := range gpuCluster.Nodes {
		objects = append(objects, placetest.NewNode(node.Name, ""))
	}
	for _, class := range gpuCluster.Classes {
		objects = append(objects, class)
	}
	for _, slice := range gpuCluster.Slices {
		objects = append(objects, slice)
	}
	if hasQuota {
		objects = append(objects, &quota.ElasticQuota{
			Namespace: "ns", Name: "ns", Spec: quota.ElasticQuotaSpec{Max: placetest.ParseResources("deviceclass/" + workload.GPUClass + "=1M")},
		})
	}
	cluster, err := rules.NewCluster()
	require.NoError(b, err)
	_, err = cluster.Load(objects, time.Time{})
	require.NoError(b, err)
	return cluster
}

var withGPUTemplate = placetest.WithSpec("resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]")

// BenchmarkPlaceUnderDeviceQuota times placing 199 pods with a one-GPU claim on 1,000 nodes, after
// one warm-up pod.
func BenchmarkPlaceUnderDeviceQuota(b *testing.B) {
	var pods []*corev1.Pod
	for i := range 200 {
		pods = append(pods, placetest.NewPod(fmt.Sprint("pod-", i), "", withGPUTemplate))
	}
	for _, hasQuota := range []bool{false, true} {
		b.Run(fmt.Sprintf("quota=%t/impl=kallot", hasQuota), func(b *testing.B) {
			cluster := loadDeviceQuotaCluster(b, workload.NewCluster(1000, workload.GPUs(8)), hasQuota)
			require.True(b, placement.NewSimulator(cluster).Place(b.Context(), pods[:1], placement.Options{}).AllPlaced())
			b.ReportAllocs()
			for b.Loop() {
				require.True(b, placement.NewSimulator(cluster.Fork()).Place(b.Context(), pods[1:], placement.Options{}).AllPlaced())
			}
		})
	}
}

// BenchmarkDeviceQuotaSliceEvent times one slice event and the next read of the quota, with
// one pending claim.
func BenchmarkDeviceQuotaSliceEvent(b *testing.B) {
	for _, nodeCount := range []int{100, 2000} {
		b.Run(fmt.Sprintf("nodes=%d/impl=kallot", nodeCount), func(b *testing.B) {
			gpuCluster := workload.NewCluster(nodeCount, workload.GPUs(8))
			cluster := loadDeviceQuotaCluster(b, gpuCluster, true)
			require.NoError(b, cluster.Set(placetest.NewPod("pending", "", withGPUTemplate)))
			rules.ForkQuotaLedger(cluster)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				require.NoError(b, cluster.Set(gpuCluster.Slices[i%len(gpuCluster.Slices)]))
				rules.ForkQuotaLedger(cluster)
			}
		})
	}
}
