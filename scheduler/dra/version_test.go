package dra

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/version"
)

type stubVersionClient version.Info

func (c *stubVersionClient) ServerVersion() (*version.Info, error) { return (*version.Info)(c), nil }

func TestVersionChecks(t *testing.T) {
	assert.ErrorContains(t, checkLibraryVersion("1.38"), "built with Kubernetes 1.38")
	assert.ErrorContains(t, checkServerVersion(&stubVersionClient{Major: "1", Minor: "38"}), "version 1.38")
	assert.NoError(t, checkServerVersion(&stubVersionClient{Major: "1", Minor: "37+"}))
	assert.NoError(t, checkServerVersion(&stubVersionClient{Major: "1", Minor: "38", EmulationMajor: "1", EmulationMinor: "37"}))
}
