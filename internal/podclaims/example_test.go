package podclaims_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/podclaims"
)

// The init container reuses the three GPUs of the containers, and needs one more.
func ExampleBuildExtendedResourceClaimSpec() {
	const gpu = "example.com/gpu"
	newContainer := func(count string) corev1.Container {
		return corev1.Container{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{gpu: resource.MustParse(count)}}}
	}
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{newContainer("4")},
		Containers:     []corev1.Container{newContainer("1"), newContainer("2")},
	}}
	requests := []podclaims.ExtendedResourceRequest{podclaims.NewExtendedResourceRequest(pod, gpu, &resourceapi.DeviceClass{Name: "gpus"}, 4)}
	mask := podclaims.GetDRABackedRequestMask(requests, func(corev1.ResourceName) int64 { return 0 })
	for _, request := range podclaims.BuildExtendedResourceClaimSpec(requests, mask).Devices.Requests {
		fmt.Println(request.Name, request.Exactly.DeviceClassName, request.Exactly.Count)
	}
	// Output:
	// request-0 gpus 1
	// request-1 gpus 2
	// request-2 gpus 1
}

func ExampleFormatClaimNames() {
	fmt.Println(podclaims.FormatClaimNames([]*resourceapi.ResourceClaim{{Name: "gpu"}, {Name: "nic"}}))
	// Output: gpu, nic
}
