package resources_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/resources"
)

func ExampleNewList() {
	list, err := resources.NewList(corev1.ResourceList{"cpu": resource.MustParse("1.5"), "memory": resource.MustParse("1Ki")})
	fmt.Println(list.Get("cpu"), list.Get("memory"), err)
	// Output: 1500 1024 <nil>
}
