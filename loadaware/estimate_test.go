package loadaware_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/loadaware"
)

func TestDefaultEstimator(t *testing.T) {
	const defaultMemory = 200 << 20
	withFactors := func(pod *corev1.Pod, factors string) *corev1.Pod {
		pod.Annotations = map[string]string{loadaware.AnnotationScalingFactors: factors}
		return pod
	}
	withSidecar := newPod("p", "cpu=4", "")
	withSidecar.Spec.InitContainers = newPod("p", "cpu=100m", "cpu=200m").Spec.Containers
	withSidecar.Spec.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)

	withUnlimitedContainer := newPod("p", "cpu=1 memory=1000", "cpu=4 memory=2000")
	withUnlimitedContainer.Spec.Containers = append(withUnlimitedContainer.Spec.Containers, corev1.Container{})

	for name, c := range map[string]struct {
		pod                                   *corev1.Pod
		expectedMilliCPU, expectedMemoryBytes int64
	}{
		"guaranteed":                        {newStandardPod("p"), 1700, 7 << 30},
		"limits above requests":             {newPod("p", "cpu=2 memory=4Gi", "cpu=4 memory=8Gi"), 3400, 6012954214},
		"a limit is scaled too":             {newPod("p", "cpu=1", "cpu=2"), 1700, defaultMemory},
		"no requests or limits":             {newPod("p", "", ""), 250, defaultMemory},
		"batch resources":                   {newPod("p", "kubernetes.io/batch-cpu=1500", ""), 1275, defaultMemory},
		"mid resources":                     {withPriorityClass(newPod("p", "kubernetes.io/mid-cpu=2k kubernetes.io/mid-memory=10", ""), "koord-mid"), 1700, 7},
		"mid pod with plain cpu":            {withPriorityClass(newPod("p", "cpu=4", ""), "koord-mid"), 3400, defaultMemory},
		"batch pod with plain cpu":          {withPriorityClass(newPod("p", "cpu=4", ""), "koord-batch"), 3400, defaultMemory},
		"free pod":                          {withPriorityClass(newPod("p", "cpu=4", ""), "koord-free"), 3400, defaultMemory},
		"sidecar limit is no upper bound":   {withSidecar, 3485, defaultMemory},
		"one container has no limits":       {withUnlimitedContainer, 3400, 1400},
		"halves round up":                   {newPod("p", "cpu=10m memory=5", ""), 9, 4},
		"custom factor":                     {withFactors(newPod("p", "cpu=2", ""), `{"cpu":150}`), 3000, defaultMemory},
		"custom factor capped by the limit": {withFactors(newPod("p", "cpu=2", "cpu=2500m"), `{"cpu":150}`), 2500, defaultMemory},
		"malformed factors":                 {withFactors(newPod("p", "cpu=2", ""), `{"cpu":1,"memory":"x"}`), 1700, defaultMemory},
		"negative factor":                   {withFactors(newPod("p", "cpu=2", ""), `{"cpu":-1}`), 1700, defaultMemory},
		"saturates":                         {withFactors(newPod("p", "memory=7Ei", ""), `{"memory":900}`), 250, math.MaxInt64},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := loadaware.NewDefaultEstimator(schedulingArgs{AllowCustomizeEstimation: true}).EstimatePod(c.pod)
			require.NoError(t, err)
			require.Equal(t, resourceAmounts{"cpu": c.expectedMilliCPU, "memory": c.expectedMemoryBytes}, got)
		})
	}
}

type fixedEstimator resourceAmounts

func (e fixedEstimator) EstimatePod(*corev1.Pod) (resourceAmounts, error) { return e, nil }

func TestEstimatorIsChosenByName(t *testing.T) {
	options := []loadaware.Option{
		loadaware.WithEstimator("large", fixedEstimator{"cpu": 3000}),
		loadaware.WithEstimator("broken", fixedEstimator{"cpu": -1}),
	}
	for name, fits := range map[string]bool{"": true, "large": false} {
		ledger, err := loadaware.NewLedger(schedulingArgs{Estimator: name}, options...)
		require.NoError(t, err)
		require.NoError(t, newNodeFixture().AddToLedger(ledger))
		require.Equal(t, fits, !ledger.Filter(preparePod(t, ledger, newStandardPod("p")), "n").Refused(), name)
	}

	_, err := loadaware.NewLedger(schedulingArgs{Estimator: "lagre"}, options...)
	require.ErrorContains(t, err, `estimator: Unsupported value: "lagre"`)

	ledger, err := loadaware.NewLedger(schedulingArgs{Estimator: "broken"}, options...)
	require.NoError(t, err)
	_, err = ledger.Prepare(newStandardPod("p"), now)
	require.ErrorContains(t, err, `estimator "broken" gave a negative amount`)
}
