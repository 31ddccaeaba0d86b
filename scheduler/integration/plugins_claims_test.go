package integration

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

func (c draCluster) createLabeledPodWithClaim(name, labelKey, labelValue string, requests ...resourceapi.DeviceRequest) *corev1.Pod {
	claim := workload.Claim(name, requests...)
	pod := withLabels(newPodWithClaims(name, claim), labelKey, labelValue)
	c.Create(claim, pod)
	return pod
}

func waitForQuotaDeviceUsage(c draCluster, group *quota.ElasticQuota, resourceName corev1.ResourceName, expectedCount int64) {
	waitForValue(c.Cluster, group, expectedCount, func() int64 { return new(group.Status.Used[resourceName]).Value() })
}

func TestQuotaLimitsClaimsAcrossRestart(t *testing.T) {
	const resourceName = "deviceclass/" + workload.PlainClass
	hardware := workload.NewCluster(1, workload.Plain(8))
	hardware.Classes = append(hardware.Classes, workload.Class("unlimited"))
	c := newDRACluster(t, hardware)
	group := newQuota("team", resourceName+"=0", resourceName+"=3")
	c.Create(group)
	scheduler := c.StartScheduler()
	first := c.createLabeledPodWithClaim("first", quota.LabelName, "team", newPlainDeviceRequest(2))
	assert.Len(t, c.waitForAllocatedDevices(first), 2)
	waitForQuotaDeviceUsage(c, group, resourceName, 2)

	scheduler.Kill()
	second := c.createLabeledPodWithClaim("second", quota.LabelName, "team", newPlainDeviceRequest(2))
	scheduler.Start()
	c.WaitUntilUnschedulable(second, "used 2 + requested 2 > limit 3")
	fallback := c.createLabeledPodWithClaim("fallback", quota.LabelName, "team",
		workload.FirstAvailable("gpu", workload.Request("limited", workload.PlainClass, 2), workload.Request("other", "unlimited", 1)))
	devices := c.waitForAllocatedDevices(fallback)
	if assert.Len(t, devices, 1) {
		assert.Contains(t, devices[0], "gpu/other=")
	}

	c.Delete(first)
	assert.Len(t, c.waitForAllocatedDevices(second), 2)
	waitForQuotaDeviceUsage(c, group, resourceName, 2)
	assert.Equal(t, 3, c.verifyAndCountAllocatedDevices())
}

func TestQuotaChargesDRAExtendedResourceOnce(t *testing.T) {
	const resourceName = "example.com/dra-gpu"
	hardware := workload.NewCluster(1, workload.Plain(8))
	for _, class := range hardware.Classes {
		if class.Name == workload.PlainClass {
			class.Spec.ExtendedResourceName = new(resourceName)
		}
	}
	c := newDRACluster(t, hardware)
	group := newQuota("team", resourceName+"=1", resourceName+"=3")
	c.Create(group)
	c.StartScheduler()
	pod := withLabels(testcluster.NewPod("extended", resourceName+"=2"), quota.LabelName, "team")
	c.Create(pod)
	c.WaitUntilBound(pod)
	c.WaitUntilBound(c.createLabeledPodWithClaim("last", quota.LabelName, "team", newPlainDeviceRequest(1)))
	c.WaitUntilUnschedulable(c.createLabeledPodWithClaim("excess", quota.LabelName, "team", newPlainDeviceRequest(1)), "used 3 + requested 1 > limit 3")
	waitForQuotaDeviceUsage(c, group, resourceName, 3)

	claim := workload.Claim(pod.Status.ExtendedResourceClaimStatus.ResourceClaimName)
	c.Get(claim)
	assert.Len(t, claim.Status.Allocation.Devices.Results, 2)
	for _, result := range claim.Status.Allocation.Devices.Results {
		assert.Equal(t, pod.Status.ExtendedResourceClaimStatus.RequestMappings[0].RequestName, result.Request)
	}
}

func TestReservationKeepsClaimDevicesAcrossRestart(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(1, workload.Plain(4)))
	template := &resourceapi.ResourceClaimTemplate{
		ObjectMeta: metav1.ObjectMeta{Name: "three"},
		Spec:       resourceapi.ResourceClaimTemplateSpec{Spec: workload.Claim("", newPlainDeviceRequest(3)).Spec},
	}
	c.Create(template)
	createReservation := func(name string) *reservation.Reservation {
		r := newReservation(name)
		r.Spec.Template.Namespace = template.Namespace
		r.Spec.Template.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "devices", ResourceClaimTemplateName: &template.Name}}
		c.Create(r)
		return r
	}
	waitForPhase := func(r *reservation.Reservation, phase reservation.Phase) {
		waitForValue(c.Cluster, r, phase, func() reservation.Phase { return r.Status.Phase })
	}
	scheduler := c.StartScheduler()
	placedReservation := createReservation("vip")
	waitForPhase(placedReservation, reservation.PhaseAvailable)
	slice := c.initialObjects.Slices[0].DeepCopy()
	c.Delete(slice)
	waitForPhase(placedReservation, reservation.PhaseWaiting)
	slice.ObjectMeta = metav1.ObjectMeta{Name: slice.Name}
	c.Create(slice)
	waitForPhase(placedReservation, reservation.PhaseAvailable)
	excess := createReservation("excess")
	waitForPhase(excess, reservation.PhasePending)
	c.Delete(excess)

	scheduler.Kill()
	other := c.createPodWithOneClaim("other", newPlainDeviceRequest(2))
	scheduler.Start()
	c.WaitUntilUnschedulable(other, "could not allocate the claims")
	assert.Len(t, c.waitForAllocatedDevices(c.createPodWithOneClaim("small", newPlainDeviceRequest(1))), 1)
	assert.Len(t, c.waitForAllocatedDevices(c.createLabeledPodWithClaim("owner", "owner", "vip", newPlainDeviceRequest(3))), 3)
	assert.Equal(t, 4, c.verifyAndCountAllocatedDevices())
}

func TestQuotaHasExactUsageAfterAKillInABurst(t *testing.T) {
	const (
		resourceName   = "deviceclass/" + workload.PlainClass
		maxDeviceCount = 40
		podCount       = 60
	)
	c := newDRACluster(t, workload.NewCluster(8, workload.Plain(8)))
	group := newQuota("team", resourceName+"=0", fmt.Sprint(resourceName, "=", maxDeviceCount))
	c.Create(group)
	for i := range podCount {
		claim := workload.Claim(fmt.Sprint("pod-", i), newPlainDeviceRequest(1))
		c.Create(claim, withLabels(newPodWithClaims(claim.Name, claim), quota.LabelName, "team"))
	}
	scheduler := c.StartScheduler(withLowQPS)
	c.WaitUntil(func() error {
		if c.countAllocatedClaims() == 0 {
			return errors.New("no claim is allocated")
		}
		return nil
	})
	scheduler.Kill()
	scheduler.Start()
	c.WaitForMinBoundPodCount(maxDeviceCount)
	c.WaitUntilUnschedulable(c.createLabeledPodWithClaim("last", quota.LabelName, "team", newPlainDeviceRequest(1)), "used 40 + requested 1 > limit 40")
	waitForQuotaDeviceUsage(c, group, resourceName, maxDeviceCount)
	assert.Equal(t, maxDeviceCount, c.countAllocatedClaims())
}

// withAdditionalInTreeProfile adds a profile that makes the DRA plugin delegate every pod.
func withAdditionalInTreeProfile(config *configv1.KubeSchedulerConfiguration) {
	config.Profiles = append(config.Profiles, configv1.KubeSchedulerProfile{SchedulerName: new("in-tree")})
}

func TestQuotaLimitsDelegatedPods(t *testing.T) {
	const resourceName = "deviceclass/" + workload.PlainClass
	hardware := workload.NewCluster(1, workload.Plain(8))
	hardware.Classes = append(hardware.Classes, workload.Class("unlimited"))
	c := newDRACluster(t, hardware)
	group := newQuota("team", resourceName+"=0", resourceName+"=3")
	c.Create(group)
	scheduler := c.StartScheduler(withAdditionalInTreeProfile)
	request := workload.FirstAvailable("gpu", workload.Request("limited", workload.PlainClass, 2), workload.Request("other", "unlimited", 1))
	first := c.createLabeledPodWithClaim("first", quota.LabelName, "team", request)
	assert.Len(t, c.waitForAllocatedDevices(first), 2)
	assert.Contains(t, scheduler.ReadLog(), "Delegating every pod to the in-tree plugin")
	second := c.createLabeledPodWithClaim("second", quota.LabelName, "team", request)
	c.WaitUntilUnschedulable(second, "used 2 + requested 2 > limit 3")
	waitForQuotaDeviceUsage(c, group, resourceName, 2)
	c.Delete(first)
	assert.Len(t, c.waitForAllocatedDevices(second), 2)
}
