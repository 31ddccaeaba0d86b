package placetest

import (
	"fmt"
	"math/rand/v2"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RandomObjectGenerator generates nodes and pods from so few values that they often collide.
type RandomObjectGenerator struct{ *rand.Rand }

// NewRandomObjectGenerator returns a seeded generator.
func NewRandomObjectGenerator(seed uint64) RandomObjectGenerator {
	return RandomObjectGenerator{rand.New(rand.NewPCG(seed, 0))}
}

func pickValue[T any](r RandomObjectGenerator, values ...T) T { return values[r.IntN(len(values))] }

func (r RandomObjectGenerator) drawOneIn(n int) bool { return r.IntN(n) == 0 }

// NewNode returns a small node, optionally with a zone, a disk, taints or a cordon.
func (r RandomObjectGenerator) NewNode(name string) *corev1.Node {
	node := NewNode(name,
		pickValue(r, "cpu=2,memory=4Gi", "cpu=4,memory=4Gi,pods=3", "cpu=7,memory=9Gi,example.com/gpu=2", "cpu=3", "cpu=16,memory=31Gi"),
		pickValue(r, "zone=a", "zone=b", "zone=c", "zone=", ""), pickValue(r, "disk=ssd", "disk=hdd", ""))
	for _, key := range []string{"x", "y", "z"} {
		if r.drawOneIn(5) {
			effect := pickValue(r, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectPreferNoSchedule)
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Value: pickValue(r, "1", "2"), Effect: effect})
		}
	}
	node.Spec.Unschedulable = r.drawOneIn(12)
	return node
}

// NewPod returns a pending pod that uses some of the standard rules, except claims.
func (r RandomObjectGenerator) NewPod(name string) *corev1.Pod {
	app := pickValue(r, "red", "green", "blue")
	pod := NewPod(name, pickValue(r, "", "cpu=0", "cpu=500m,memory=1Gi", "cpu=1", "cpu=2,memory=3Gi", "memory=1Gi,example.com/gpu=1"),
		WithLabels("app="+app), WithControllerOwner("ReplicaSet", app))
	pod.Namespace = pickValue(r, "ns", "ns", "other")
	spec := &pod.Spec
	if r.drawOneIn(3) {
		spec.Tolerations = []corev1.Toleration{pickValue(r,
			corev1.Toleration{Operator: corev1.TolerationOpExists},
			corev1.Toleration{Key: "x", Value: "1"},
			corev1.Toleration{Key: "y", Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectPreferNoSchedule})}
	}
	if r.drawOneIn(6) {
		spec.NodeSelector = ParseKeyValuePairs(pickValue(r, "disk=ssd", "zone=a", "zone="))
	}
	if r.drawOneIn(6) {
		spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80, HostIP: pickValue(r, "", "10.0.0.1", "10.0.0.2"), Protocol: pickValue(r, "", corev1.ProtocolUDP)}}
	}
	spec.Affinity = &corev1.Affinity{NodeAffinity: r.newNodeAffinity()}
	if r.drawOneIn(8) {
		spec.Affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: r.newPodAffinityTerms()}
	}
	if r.drawOneIn(10) {
		spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: r.newPodAffinityTerms()}
	}
	for _, key := range []string{"zone", corev1.LabelHostname} {
		if r.drawOneIn(8) {
			spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, r.newSpreadConstraint(key))
		}
	}
	return pod
}

func (r RandomObjectGenerator) newNodeAffinity() *corev1.NodeAffinity {
	newTerm := func() corev1.NodeSelectorTerm {
		if r.drawOneIn(8) {
			return corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "NotIn", Values: []string{"n1"}}}}
		}
		return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{pickValue(r,
			corev1.NodeSelectorRequirement{Key: "zone", Operator: "In", Values: []string{"a", "b"}},
			corev1.NodeSelectorRequirement{Key: "zone", Operator: "Exists"},
			corev1.NodeSelectorRequirement{Key: "disk", Operator: "NotIn", Values: []string{"hdd"}})}}
	}
	switch r.IntN(6) {
	case 0:
		return &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{newTerm()}}}
	case 1, 2:
		return &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
			{Weight: 100, Preference: newTerm()}, {Weight: 37, Preference: newTerm()},
		}}
	}
	return nil
}

func (r RandomObjectGenerator) newSelector() *metav1.LabelSelector {
	return pickValue(r, nil, &metav1.LabelSelector{},
		&metav1.LabelSelector{MatchLabels: ParseKeyValuePairs("app=red")}, &metav1.LabelSelector{MatchLabels: ParseKeyValuePairs("app=green")},
		&metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: "In", Values: []string{"red", "blue"}}}},
		&metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: "NotIn", Values: []string{"red"}}}})
}

func (r RandomObjectGenerator) newPodAffinityTerms() (terms []corev1.PodAffinityTerm) {
	for range 1 + r.IntN(2) {
		terms = append(terms, corev1.PodAffinityTerm{
			TopologyKey:       pickValue(r, "zone", corev1.LabelHostname),
			LabelSelector:     r.newSelector(),
			Namespaces:        pickValue(r, nil, nil, []string{"other"}),
			NamespaceSelector: pickValue(r, nil, nil, &metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: ParseKeyValuePairs(corev1.LabelMetadataName + "=ns")}),
		})
	}
	return terms
}

func (r RandomObjectGenerator) newSpreadConstraint(topologyKey string) corev1.TopologySpreadConstraint {
	policies := []*corev1.NodeInclusionPolicy{nil, new(corev1.NodeInclusionPolicyHonor), new(corev1.NodeInclusionPolicyIgnore)}
	return corev1.TopologySpreadConstraint{
		TopologyKey: topologyKey, MaxSkew: pickValue[int32](r, 1, 1, 2), MinDomains: pickValue(r, nil, nil, new(int32(4))), LabelSelector: r.newSelector(),
		WhenUnsatisfiable:  pickValue(r, corev1.DoNotSchedule, corev1.DoNotSchedule, corev1.ScheduleAnyway),
		NodeAffinityPolicy: pickValue(r, policies...), NodeTaintsPolicy: pickValue(r, policies...),
	}
}

// PickName returns one of nameCount names that start with prefix.
func (r RandomObjectGenerator) PickName(prefix string, nameCount int) string {
	return fmt.Sprint(prefix, r.IntN(nameCount))
}
