package manifest_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/manifest"
)

func TestDocsListEveryAPIResource(t *testing.T) {
	page, err := os.ReadFile("../docs/manifests.md")
	require.NoError(t, err)
	var builtInNames []string
	table := "| Kind | Name for `kubectl get` | Versions |\n|---|---|---|\n"
	for _, resource := range manifest.APIResources() {
		table += fmt.Sprintf("| %s | `%s` | %s |\n", resource.Kind, resource.Name, strings.Join(resource.Versions, ", "))
		if resource.BuiltIn {
			builtInNames = append(builtInNames, resource.Name)
		}
	}
	for _, expected := range []string{table + "\n", "kubectl get " + strings.Join(builtInNames, ",") + " -A"} {
		require.True(t, strings.Contains(string(page), expected), "docs/manifests.md must contain:\n%s", expected)
	}
}
