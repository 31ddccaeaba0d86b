package requirements_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/placement/internal/requirements"
)

func ExampleListUnchecked() {
	pod := requirements.Pod{Spec: &corev1.PodSpec{NodeName: "a"}, HasHostPorts: true}
	fmt.Println(requirements.ListUnchecked(pod, requirements.GetEnforcedByRule("NodePorts")))
	// Output: [spec.nodeName]
}
