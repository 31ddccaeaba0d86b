package hints_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/hints"
)

func Example() {
	key := hints.HintKeyFromPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "web", Name: "p"}})
	h := hints.NewHints()
	h.Set(key, "node-1")
	for round := 1; round <= 2; round++ {
		h.DropOld()
		node, ok := h.Get(key)
		fmt.Printf("%s after round %d: %q %t\n", key, round, node, ok)
	}
	// Output:
	// web/p after round 1: "node-1" true
	// web/p after round 2: "" false
}
