package benchmarks

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/benchmarks/loadreference"
	"github.com/kallot/kallot/hints"
)

// BenchmarkHintsRenewAll reads and renews the hint of every pod.
func BenchmarkHintsRenewAll(b *testing.B) {
	for _, podCount := range []int{100, 15000, 150000} {
		b.Run(fmt.Sprintf("pods=%d/impl=kallot", podCount), func(b *testing.B) {
			h, keys := hints.NewHints(), make([]hints.HintKey, podCount)
			for i := range keys {
				keys[i] = hints.HintKey(fmt.Sprintf("%036d", i))
				h.Set(keys[i], "node")
			}
			b.ReportAllocs()
			for b.Loop() {
				h.DropOld()
				for _, key := range keys {
					node, _ := h.Get(key)
					h.Set(key, node)
				}
			}
			node, _ := h.Get(keys[0])
			require.Equal(b, "node", node)
		})
	}
}

// BenchmarkHintsSimilar looks up another replica of an unschedulable pod.
func BenchmarkHintsSimilar(b *testing.B) {
	pod := loadreference.NewGenerator(1, false).Pod("web", "")
	pod.OwnerReferences = []metav1.OwnerReference{{UID: "rs", Controller: new(true)}}
	var unschedulablePods hints.SimilarPods
	unschedulablePods.SetUnschedulable(pod)
	pod.Spec.Hostname = "other"
	var similar bool
	b.ReportAllocs()
	for b.Loop() {
		similar = unschedulablePods.IsSimilarUnschedulable(pod)
	}
	require.True(b, similar)
}
