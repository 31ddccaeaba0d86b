package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/benchmarks/workload"
)

// TestDRAProfilesDoNotDoubleAllocateDevices has two profiles race for the same devices.
func TestDRAProfilesDoNotDoubleAllocateDevices(t *testing.T) {
	for name, secondProfilePlugins := range map[string]*configv1.Plugins{"wrapped": newDefaultPluginsWithKallotDRA(), "in-tree": nil} {
		t.Run(name, func(t *testing.T) {
			c := newDRACluster(t, workload.NewCluster(1, workload.Plain(20)))
			for i := range 20 {
				claim := workload.Claim(string(rune('a'+i)), newPlainDeviceRequest(1))
				pod := newPodWithClaims(claim.Name, claim)
				pod.Spec.SchedulerName = []string{"first", "second"}[i%2]
				c.Create(claim, pod)
			}
			scheduler := c.StartScheduler(func(config *configv1.KubeSchedulerConfiguration) {
				config.Profiles = []configv1.KubeSchedulerProfile{
					{SchedulerName: new("first"), Plugins: newDefaultPluginsWithKallotDRA()}, {SchedulerName: new("second"), Plugins: secondProfilePlugins},
				}
			})
			c.WaitForMinBoundPodCount(20)
			assert.Equal(t, 20, c.verifyAndCountAllocatedDevices())
			assert.Equal(t, secondProfilePlugins == nil, strings.Contains(scheduler.ReadLog(), "Delegating every pod to the in-tree plugin"))
			assert.Equal(t, secondProfilePlugins == nil, fetchSchedulerMetricSum(t, scheduler, `kallot_dra_delegated_pods_total{reason="in_tree_profile"}`) >= 10)
		})
	}
}
