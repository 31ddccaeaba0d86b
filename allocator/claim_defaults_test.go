package allocator_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/placetest"
)

func TestApplyClaimDefaults(t *testing.T) {
	for input, output := range map[string]string{
		"":                           "allocationMode: ExactCount, count: 1",
		"count: 3":                   "allocationMode: ExactCount, count: 3",
		"allocationMode: ExactCount": "allocationMode: ExactCount, count: 1",
		"allocationMode: All":        "allocationMode: All",
		"allocationMode: All, tolerations: [{key: k}, {operator: Exists}]": "allocationMode: All, tolerations: [{key: k, operator: Equal}, {operator: Exists}]",
	} {
		for prefix, suffix := range map[string]string{"exactly: {": "}", "firstAvailable: [{": "}]"} {
			newSpec := func(fields string) resourceapi.ResourceClaimSpec {
				return *placetest.DecodeObject[resourceapi.ResourceClaimSpec]("devices: {requests: [{" + prefix + fields + suffix + "}]}")
			}
			spec, expected := newSpec(input), newSpec(output)
			assert.Equal(t, expected, allocator.ApplyClaimDefaults(spec))
			assert.Equal(t, newSpec(input), spec, "the input is unchanged")
			assert.Zero(t, testing.AllocsPerRun(1, func() { allocator.ApplyClaimDefaults(expected) }))
		}
	}
}
