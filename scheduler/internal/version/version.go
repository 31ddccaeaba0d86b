// Package version formats the version of a command from the build information that the go
// command embeds.
package version

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
)

// Format returns one line such as
//
//	kallot-scheduler v0.1.0 (commit 1a2b3c4d5e6f, Kubernetes v1.37.3, go1.27.0)
//
// The version of a build without a tag is "devel".
func Format(command string) string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = new(debug.BuildInfo)
	}
	return formatBuildInfo(command, info)
}

func formatBuildInfo(command string, info *debug.BuildInfo) string {
	version := info.Main.Version
	if version == "" || version == "(devel)" {
		version = "devel"
	}
	var details []string
	if commit := getSetting(info, "vcs.revision"); commit != "" {
		if getSetting(info, "vcs.modified") == "true" {
			details = append(details, fmt.Sprintf("commit %.12s with changes", commit))
		} else {
			details = append(details, fmt.Sprintf("commit %.12s", commit))
		}
	}
	if kubernetes := getKubernetesVersion(info); kubernetes != "" {
		details = append(details, "Kubernetes "+kubernetes)
	}
	return fmt.Sprintf("%s %s (%s)", command, version, strings.Join(append(details, runtime.Version()), ", "))
}

func getSetting(info *debug.BuildInfo, key string) string {
	for _, setting := range info.Settings {
		if setting.Key == key {
			return setting.Value
		}
	}
	return ""
}

// getKubernetesVersion returns the version of k8s.io/kubernetes. If that is not linked, it
// returns the release that k8s.io/client-go belongs to: v1.x.y for v0.x.y.
func getKubernetesVersion(info *debug.BuildInfo) (version string) {
	for _, module := range info.Deps {
		if module.Replace != nil {
			module = module.Replace
		}
		switch module.Path {
		case "k8s.io/kubernetes":
			return module.Version
		case "k8s.io/client-go":
			version = strings.Replace(module.Version, "v0.", "v1.", 1)
		}
	}
	return version
}
