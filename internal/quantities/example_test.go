package quantities_test

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/internal/quantities"
)

func ExampleFormat() {
	for _, text := range []string{"-500m", "2Gi", "1e99", "1e999999999"} {
		fmt.Println(quantities.Format(resource.MustParse(text)))
	}
	// Output:
	// -500m
	// 2Gi
	// 1e+99
	// +Inf
}
