package dra

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"sigs.k8s.io/yaml"
)

// pluginArgs is the plugin's entry in pluginConfig.
type pluginArgs struct {
	// Packing selects the nodes and devices that minimize fragmentation: see
	// [allocator.Inventory.Pack]. If it is false, the devices are those that the in-tree
	// plugin would select on the same node.
	Packing bool `json:"packing"`
	// SearchTimeout limits the total search time for one pod, over all nodes. The default
	// is one second.
	SearchTimeout metav1.Duration `json:"searchTimeout"`
	// FilterTimeout and BindingTimeout are passed to the in-tree plugin. FilterTimeout
	// applies only to delegated pods.
	FilterTimeout  *metav1.Duration `json:"filterTimeout"`
	BindingTimeout *metav1.Duration `json:"bindingTimeout"`
}

func decodeArgs(object runtime.Object) (pluginArgs, error) {
	args := pluginArgs{SearchTimeout: metav1.Duration{Duration: time.Second}}
	if raw, ok := object.(*runtime.Unknown); ok {
		if err := yaml.UnmarshalStrict(raw.Raw, &args); err != nil {
			return args, fmt.Errorf("args: %w", err)
		}
	}
	if args.SearchTimeout.Duration <= 0 {
		return args, fmt.Errorf("args.searchTimeout is %v, but must be positive", args.SearchTimeout.Duration)
	}
	return args, nil
}

// toInTreeArgs returns the arguments of the in-tree plugin, which does not default
// FilterTimeout, and rejects it if the feature DRASchedulerFilterTimeout is disabled.
func (a pluginArgs) toInTreeArgs(features feature.Features) *config.DynamicResourcesArgs {
	if a.FilterTimeout == nil && features.EnableDRASchedulerFilterTimeout {
		a.FilterTimeout = &metav1.Duration{Duration: config.DynamicResourcesFilterTimeoutDefault}
	}
	return &config.DynamicResourcesArgs{FilterTimeout: a.FilterTimeout, BindingTimeout: a.BindingTimeout}
}
