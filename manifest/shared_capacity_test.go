package manifest_test

import "fmt"

// resourceAPIVersions are the API versions that have the 1.38 fields of a ResourceSlice.
var resourceAPIVersions = []string{"v1", "v1beta2", "v1beta1"}

// newCounterSliceYAML returns a ResourceSlice whose counter "link" has the given fields.
func newCounterSliceYAML(version, counterFields string) string {
	return newSliceYAML(version, "counters", "sharedCounters: [{name: set, counters: {link: {"+counterFields+"}}}]")
}

// newCounterConsumingDeviceSliceYAML returns a ResourceSlice whose device consumes the counter
// "link" with the given fields.
func newCounterConsumingDeviceSliceYAML(version, requirementFields string) string {
	device := "consumesCounters: [{counterSet: set, counters: {link: {" + requirementFields + "}}}]"
	if version == "v1beta1" {
		device = "basic: {" + device + "}"
	}
	return newSliceYAML(version, "devices", "devices: [{name: a, "+device+"}]")
}

func newSliceYAML(version, name, specFields string) string {
	return fmt.Sprintf("---\n{apiVersion: resource.k8s.io/%s, kind: ResourceSlice, metadata: {name: %s}, "+
		"spec: {driver: d, nodeName: node, pool: {name: p, resourceSliceCount: 2}, %s}}\n", version, name, specFields)
}
