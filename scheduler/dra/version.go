package dra

import (
	"fmt"
	"strings"

	"k8s.io/client-go/discovery"
)

// testedKubernetesMinor is the only Kubernetes version that the plugin is tested with.
const testedKubernetesMinor = "1.37"

// checkLibraryVersion validates the version of the linked scheduler, on whose in-tree
// plugin an inTreeStateBuilder depends.
func checkLibraryVersion(version string) error {
	if version != testedKubernetesMinor {
		return fmt.Errorf("the program is built with Kubernetes %s, but %s is tested only with %s", version, Name, testedKubernetesMinor)
	}
	return nil
}

// checkServerVersion validates the version that the API server runs or emulates. A newer
// one has slice and claim fields that the client would drop, so that devices could be
// overcommitted.
func checkServerVersion(client discovery.ServerVersionInterface) error {
	info, err := client.ServerVersion()
	if err != nil {
		return fmt.Errorf("reading the API server's version: %w", err)
	}
	version := info.Major + "." + info.Minor
	if info.EmulationMinor != "" {
		version = info.EmulationMajor + "." + info.EmulationMinor
	}
	// Managed clusters append "+". A fake clientset reports no version.
	version = strings.TrimSuffix(version, "+")
	if version != testedKubernetesMinor && version != "." {
		return fmt.Errorf("the API server has Kubernetes version %s, but %s is tested only with %s", version, Name, testedKubernetesMinor)
	}
	return nil
}
