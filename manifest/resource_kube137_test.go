//go:build kube137

package manifest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/manifest"
)

func TestSharedCapacityFieldsAreRejected(t *testing.T) {
	for _, version := range resourceAPIVersions {
		for fieldName, text := range map[string]string{
			"valueFrom":         newCounterConsumingDeviceSliceYAML(version, "valueFrom: {capacityName: bw}"),
			"consumptionPolicy": newCounterSliceYAML(version, "value: 10, consumptionPolicy: {default: 2}"),
		} {
			for _, loader := range []manifest.Loader{{}, {OnUnknown: func(error) {}}} {
				_, err := loader.Decode("in", strings.NewReader(text))
				require.ErrorContains(t, err, "counters.link."+fieldName+": requires Kubernetes 1.38")
				require.NotErrorIs(t, err, manifest.ErrUnknown)
			}
		}
	}
}
