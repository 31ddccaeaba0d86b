package testcluster

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// CreateFromYAML creates the objects of a YAML stream, in order.
func (c *Cluster) CreateFromYAML(text string) {
	c.t.Helper()
	c.Create(c.decodeObjects(text)...)
}

// CreateFromFiles creates the objects that [Cluster.ReadManifests] returns.
func (c *Cluster) CreateFromFiles(patterns ...string) {
	c.t.Helper()
	c.Create(c.ReadManifests(patterns...)...)
}

// ReadManifests returns the objects of the files that match patterns, in kubectl's order.
// The patterns are relative to the module's root.
func (c *Cluster) ReadManifests(patterns ...string) (objects []Object) {
	c.t.Helper()
	for _, pattern := range patterns {
		paths, err := filepath.Glob(GetModuleFilePath(pattern))
		require.NoError(c.t, err)
		require.NotEmpty(c.t, paths, pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(c.t, err)
			objects = append(objects, c.decodeObjects(string(text))...)
		}
	}
	return objects
}

func (c *Cluster) decodeObjects(text string) (objects []Object) {
	c.t.Helper()
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text))
	for {
		var object *unstructured.Unstructured
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		require.NoError(c.t, err)
		if object != nil {
			objects = append(objects, object)
		}
	}
}
