package config_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
)

func Example() {
	args := config.LoadAwareSchedulingArgs{ProdUsageThresholds: map[corev1.ResourceName]int64{"cpu": 500}}
	args.Default()
	fmt.Println(args.UsageThresholds)
	fmt.Println(args.Validate())
	// Output:
	// map[cpu:65 memory:95]
	// LoadAwareSchedulingArgs: prodUsageThresholds[cpu]: Invalid value: 500: must be from 0 to 100
}
