package main

import (
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/manifest"
)

// formatKubectlGetCommand returns the kubectl command that dumps the built-in kinds for
// which include returns true.
func formatKubectlGetCommand(include func(manifest.APIResource) bool) string {
	var names []string
	for _, resource := range manifest.APIResources() {
		if resource.BuiltIn && include(resource) {
			names = append(names, resource.Name)
		}
	}
	return "kubectl get " + strings.Join(names, ",") + " -A -o yaml"
}

// affectsDeviceAllocation reports whether the allocator reads the kind of resource.
func affectsDeviceAllocation(resource manifest.APIResource) bool {
	return resource.Group == resourceapi.GroupName || resource.Kind == "Node"
}

// affectsPlacement is true for every resource, because the standard rules read all kinds.
func affectsPlacement(manifest.APIResource) bool { return true }

// formatOptionalResourcesHelp returns the help paragraph on the kinds that only some clusters serve.
func formatOptionalResourcesHelp() string {
	lines := []string{"These kinds also change the result. Add those that the cluster serves to the dump:"}
	for _, resource := range manifest.APIResources() {
		if !resource.BuiltIn {
			lines = append(lines, "  "+resource.Name)
		}
	}
	return strings.Join(lines, "\n")
}
