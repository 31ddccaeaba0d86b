//go:build kube137

package celmemo

import (
	"testing"

	"github.com/blang/semver/v4"
	"github.com/stretchr/testify/assert"
)

func FuzzIsMalformedVersion(f *testing.F) {
	for _, seed := range []string{"1.2.3", "580.126.9", "01.2.3", "1.2", "1..3", "1.2.3.4", "1.2.", "0.0.0", "1.2.99999999999999999999", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, version string) {
		_, err := semver.Parse(version)
		assert.Equal(t, err != nil, isMalformedVersion(version))
	})
}
