package reservation

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// newLedgerWithNonOwnerPod returns a ledger whose node has 32 cpu, a non-owner pod of 20 and a
// reservation of 8.
func newLedgerWithNonOwnerPod(t *testing.T, options ...reservationOption) *testLedger {
	c := newTestLedger(t, "32", newReservation("r", "8", options...))
	c.reserveAndBindPod(newNonOwnerPod("ordinary", "20"))
	return c
}

func TestOnlyOwnersUseReservedCapacity(t *testing.T) {
	c := newLedgerWithNonOwnerPod(t)
	c.requireNonOwnerCPULimit("4", "5")
	c.requireChosenReservation("r", newOwnerPod("p", "12"))
	c.requireChosenReservation("Insufficient", newOwnerPod("p", "13"))
	c.requireChosenReservation("outside", newNonOwnerPod("p", "4 ignored.io/thing=1"))
	for cpu, expected := range map[string]string{"12": "outside", "13": "Insufficient"} {
		pod := newOwnerPod("p", cpu)
		pod.Labels[LabelIgnored] = "true"
		c.requireChosenReservation(expected, pod)
	}

	c = newLedgerWithNonOwnerPod(t, setRestricted)
	c.requireChosenReservation("r", newOwnerPod("p", "8"))
	c.requireChosenReservation("Reserved", newOwnerPod("p", "10"))
	c.reserveAndBindPod(newOwnerPod("first", "6"))
	c.requireChosenReservation("outside", newOwnerPod("p", "3"))
	c.requireChosenReservation("ExceedsReservation", withRequiredReservation(newOwnerPod("p", "3")))
	c.reserveAndBindPod(newOwnerPod("p", "3"))
	require.Equal(t, "6", new(c.Status(c.Get("r"), false, startTime).Allocated["cpu"]).String())
}

func TestBindingAnOwner(t *testing.T) {
	c := newLedgerWithNonOwnerPod(t, setAllocateOnce)
	first := c.preparePod(newOwnerPod("first", "3"))
	c.Reserve(first, c.buildNode())
	c.requireChosenReservation("NoCandidate", withRequiredReservation(newOwnerPod("second", "1")))
	require.Contains(t, c.preparePod(withRequiredReservation(newOwnerPod("second", "1"))).Refusal(), "1 already taken")
	require.Equal(t, PhaseAvailable, c.Status(c.Get("r"), false, startTime).Phase)
	c.Release(first)
	pod := c.reserveAndBindPod(newOwnerPod("second", "3"))
	require.JSONEq(t, `{"name":"r","uid":"uid-r"}`, pod.Annotations[AnnotationAllocated])
	require.Equal(t, PhaseSucceeded, c.Status(c.Get("r"), false, startTime).Phase)
	c.requireChosenReservation("outside", newNonOwnerPod("p", "9"))

	c = newLedgerWithNonOwnerPod(t, setRestricted)
	c.reserveAndBindPod(newOwnerPod("first", "3"))
	c.requireNonOwnerCPULimit("4", "5")
	c.requireChosenReservation("r", withRequiredReservation(newOwnerPod("p", "5")))
	c.requireChosenReservation("ExceedsReservation", withRequiredReservation(newOwnerPod("p", "5001m")))
	c.RemovePod("first")
	c.boundPods = c.boundPods[:1]
	c.requireNonOwnerCPULimit("4", "5") // koordinator#1238: the full size is reserved again.
}

func TestChoiceAndScore(t *testing.T) {
	c, pod := newTestLedger(t, "64 memory=64Gi", newReservation("r2", "8 memory=8Gi")), newOwnerPod("p", "2 memory=4Gi")
	c.reserveAndBindPod(newOwnerPod("first", "4 memory=4Gi"))
	c.setReservations(newReservation("r1", "4 memory=8Gi"))
	choice, _ := c.Choose(c.preparePod(pod), c.buildNode())
	require.Equal(t, Choice{Name: "r2", UID: "uid-r2", Score: 87}, choice)
	c.setReservations(newReservation("r1", "4 memory=8Gi", withLabel(LabelOrder, "5")))
	choice, _ = c.Choose(c.preparePod(pod), c.buildNode())
	require.Equal(t, Choice{Name: "r1", UID: "uid-r1", Order: 5, Score: 50}, choice)

	c = newTestLedger(t, "64", newReservation("b", "4"), newReservation("a", "4"))
	c.requireChosenReservation("a", newOwnerPod("p", "1"))

	c = newTestLedger(t, "64", newReservation("empty", ""), newReservation("zero", "0")) // koordinator#564
	require.Zero(t, c.Score(c.preparePod(withRequiredReservation(newOwnerPod("p", "1"))), c.buildNode()))
}

func TestNormalize(t *testing.T) {
	for name, row := range map[string]struct {
		r        *Reservation
		expected []int64
	}{
		"no order":     {newReservation("r", "4"), []int64{100, 57, 0}},
		"order":        {newReservation("r", "4", withLabel(LabelOrder, "5")), []int64{8, 100, 0}},
		"does not fit": {newReservation("r", "1", withLabel(LabelOrder, "5"), setRestricted), []int64{100, 57, 0}},
	} {
		c, scores := newTestLedger(t, "8", row.r), []int64{87, 50, 0}
		other, err := NodeOf(&corev1.Node{})
		require.NoError(t, err)
		c.Normalize(c.preparePod(newOwnerPod("p", "2")), scores, func(i int) Node { return []Node{other, c.buildNode(), other}[i] })
		require.Equal(t, row.expected, scores, name)
	}
}

func TestOwnerMatching(t *testing.T) {
	c := newTestLedger(t, "8", newReservation("r", "4", func(r *Reservation) {
		r.Spec.Owners = []Owner{
			{LabelSelector: &metav1.LabelSelector{MatchLabels: teamLabels}, Controller: &ControllerReference{Kind: "Job"}},
			{Object: &corev1.ObjectReference{Name: "p", APIVersion: "v1", Kind: "NotCompared"}},
		}
	}))
	for kind, expected := range map[string]string{"ReplicaSet": "outside", "Job": "r"} {
		pod := newOwnerPod("q", "1")
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind}}
		c.requireChosenReservation(expected, pod)
	}
	pod := newNonOwnerPod("p", "1")
	pod.Namespace = "elsewhere"
	c.requireChosenReservation("r", pod)

	reservationWithInvalidSelector := newReservation("r", "4", func(r *Reservation) {
		r.Spec.Owners = []Owner{{}, {LabelSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Operator: "?"}}}}}
	})
	c.setReservations(reservationWithInvalidSelector)
	c.requireChosenReservation("Reserved", newOwnerPod("p", "5"))
	warnings, _ := Validate(reservationWithInvalidSelector)
	require.Contains(t, warnings[0], "spec.owners[1].labelSelector")
}

func TestAffinity(t *testing.T) {
	newTermsAffinity := func(termsJSON string) string {
		return `{"requiredDuringSchedulingIgnoredDuringExecution":{"reservationSelectorTerms":[` + termsJSON + `]}}`
	}
	setUnschedulable := func(r *Reservation) { r.Spec.Unschedulable = true }
	addTaint := func(r *Reservation) { r.Spec.Taints = []corev1.Taint{{Key: "k", Effect: corev1.TaintEffectNoExecute}} }
	setGoldTierLabel := withLabel("tier", "gold")
	for _, row := range []struct {
		affinity string
		edit     reservationOption
		fits     bool
	}{
		{"", setGoldTierLabel, true},
		{`{"name":"other"}`, setGoldTierLabel, false},
		{`{"name":"r","reservationSelector":{"no":"match"}}`, setUnschedulable, true},
		{`{"name":"r"}`, addTaint, true},
		{`{"reservationSelector":{"tier":"gold","zone":"z"}}`, setGoldTierLabel, true},
		{`{"reservationSelector":{"tier":"node"}}`, setGoldTierLabel, false},
		{newTermsAffinity(`{},{"matchExpressions":[{"key":"tier","operator":"NotIn","values":["node"]}]}`), setGoldTierLabel, true},
		{newTermsAffinity(`{"matchFields":[{"key":"metadata.name","operator":"In","values":["r"]}]}`), setGoldTierLabel, true},
		{newTermsAffinity(`{"matchFields":[{"key":"metadata.name","operator":"NotIn","values":["r"]}]}`), setGoldTierLabel, false},
		{newTermsAffinity(`{}`), setGoldTierLabel, false},
		{"{}", setUnschedulable, false},
		{`{"tolerations":[{"key":"node.kubernetes.io/unschedulable","operator":"Exists"}]}`, setUnschedulable, true},
		{"{}", addTaint, false},
		{`{"tolerations":[{"key":"k"}]}`, addTaint, true},
	} {
		pod := withPodAnnotation(newOwnerPod("p", "1"), AnnotationAffinity, row.affinity)
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		expected := map[bool]string{true: "r", false: "NoCandidate"}[row.fits]
		require.Equal(t, expected, newTestLedger(t, "8", newReservation("r", "4", row.edit)).formatChosenReservation(pod), row.affinity)
	}
	newTestLedger(t, "8", newReservation("r", "4")).requireChosenReservation("NoCandidate", withPodAnnotation(newNonOwnerPod("p", "1"), AnnotationAffinity, `{"name":"r"}`))
}

func TestExactMatchComparesEveryListedResource(t *testing.T) {
	c := newTestLedger(t, "16", newReservation("r", "4"))
	for cpu, expected := range map[string]string{"2": "outside", "4": "r"} {
		c.requireChosenReservation(expected, withPodAnnotation(newOwnerPod("p", cpu), AnnotationExactMatch, `{"resourceNames":["nvidia.com/gpu","cpu"]}`))
	}
}

func TestRestrictedOptionsAndNonAllocatableAmounts(t *testing.T) {
	restrictOnlyCPU := withAnnotation(AnnotationRestrictedOptions, `{"resources":["cpu"]}`)
	c := newTestLedger(t, "8 memory=8", newReservation("r", "4 memory=4", setRestricted, restrictOnlyCPU))
	c.requireChosenReservation("outside", newOwnerPod("p", "memory=1"))
	c.reserveAndBindPod(withRequiredReservation(newOwnerPod("p", "1 memory=6")))
	c.requireChosenReservation("outside", newNonOwnerPod("q", "memory=2"))
	require.NotContains(t, c.Status(c.Get("r"), false, startTime).Allocated, corev1.ResourceMemory)

	for _, nonAllocatableJSON := range []string{`{"resources":{"cpu":"2"}}`, `{"resources":{"cpu":"1"},"reservedCPUs":"0,4"}`} {
		c = newLedgerWithNonOwnerPod(t, withAnnotation(AnnotationSetAside, nonAllocatableJSON))
		c.requireChosenReservation("r", newOwnerPod("p", "10"))
		c.requireChosenReservation("Reserved", newOwnerPod("p", "11"))
	}
}

func TestPodSlotsAndPorts(t *testing.T) {
	c := newTestLedger(t, "8 pods=1", newReservation("r", "4"))
	c.requireChosenReservation("Reserved", newNonOwnerPod("p", "1"))
	c.requireChosenReservation("r", newOwnerPod("p", "1"))

	c = newTestLedger(t, "8", newReservation("r", "", setRestricted, func(r *Reservation) { r.Status.Allocatable = parseResources("4 pods=1") }))
	c.reserveAndBindPod(newOwnerPod("p", "1"))
	c.requireChosenReservation("ExceedsReservation", withRequiredReservation(newOwnerPod("q", "1")))

	ports := []corev1.ContainerPort{{HostPort: 80}}
	c = newTestLedger(t, "8", newReservation("r", "4", func(r *Reservation) { r.Spec.Template.Spec.Containers[0].Ports = ports }))
	for expected, pod := range map[string]*corev1.Pod{"PortReserved": newNonOwnerPod("p", "1"), "r": newOwnerPod("p", "1")} {
		pod.Spec.Containers[0].Ports = ports
		c.requireChosenReservation(expected, pod)
	}
}

// koordinator#2731 and #3173.
func TestAPodUsesOneReservation(t *testing.T) {
	c := newTestLedger(t, "16", newReservation("a", "4"), newReservation("b", "4"), newReservation("c", "4"), newReservation("d", "4"))
	c.requireChosenReservation("Reserved", newOwnerPod("p", "6"))

	c = newTestLedger(t, "16 nvidia.com/gpu=1", newReservation("a", "4"), newReservation("b", "nvidia.com/gpu=1"))
	c.requireChosenReservation("Reserved", withPodAnnotation(newOwnerPod("p", "1 nvidia.com/gpu=1"), AnnotationAffinity, `{"name":"a"}`))
}

func TestRequestAboveReservationSizeIsChargedToNode(t *testing.T) {
	c := newTestLedger(t, "10", newReservation("r", "4"))
	c.reserveAndBindPod(newOwnerPod("p", "6"))
	c.requireChosenReservation("outside", newNonOwnerPod("q", "4"))
	c.requireChosenReservation("Insufficient", newNonOwnerPod("q", "6"))
}

func TestFilterMakesNoHeapAllocations(t *testing.T) {
	c := newLedgerWithNonOwnerPod(t, withLabel("tier", "gold"))
	node := c.buildNode()
	for _, pod := range []*corev1.Pod{newNonOwnerPod("p", "5"), withPodAnnotation(newOwnerPod("p", "5"), AnnotationAffinity, `{"reservationSelector":{"zone":"z"}}`)} {
		p := c.preparePod(pod)
		require.Zero(t, testing.AllocsPerRun(10, func() { c.Filter(p, node) }))
	}
}
