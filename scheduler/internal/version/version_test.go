package version

import (
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFormatBuildInfo(t *testing.T) {
	clientGo := &debug.Module{Path: "k8s.io/client-go", Version: "v0.0.0", Replace: &debug.Module{Path: "k8s.io/client-go", Version: "v0.37.4"}}
	commit := debug.BuildSetting{Key: "vcs.revision", Value: "0123456789abcdef0123"}
	for expected, info := range map[string]debug.BuildInfo{
		"command devel (": {},
		"command v0.1.0 (commit 0123456789ab, Kubernetes v1.37.3, ": {
			Main: debug.Module{Version: "v0.1.0"}, Settings: []debug.BuildSetting{commit},
			Deps: []*debug.Module{clientGo, {Path: "k8s.io/kubernetes", Version: "v1.37.3"}},
		},
		"command devel (commit 0123456789ab with changes, Kubernetes v1.37.4, ": {
			Main: debug.Module{Version: "(devel)"}, Settings: []debug.BuildSetting{commit, {Key: "vcs.modified", Value: "true"}},
			Deps: []*debug.Module{clientGo},
		},
	} {
		assert.Equal(t, expected+runtime.Version()+")", formatBuildInfo("command", &info))
	}
}
