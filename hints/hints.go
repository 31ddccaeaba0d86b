package hints

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// HintKey identifies a pod.
type HintKey string

// HintKeyFromPod returns the UID of a pod, or "namespace/name" if it has none.
func HintKeyFromPod(pod *corev1.Pod) HintKey {
	if pod.UID != "" {
		return HintKey(pod.UID)
	}
	return HintKey(pod.Namespace + "/" + pod.Name)
}

// Hints maps pods to node names, in two generations. The second DropOld after an
// entry's last Set deletes it. A Hints must not be copied after first use.
type Hints struct {
	mu                                    sync.RWMutex
	currentGeneration, previousGeneration map[HintKey]string
}

// NewHints returns empty hints.
func NewHints() *Hints { return new(Hints) }

// Get returns the node last set for key, and whether there is one.
// Reading does not renew an entry.
func (h *Hints) Get(key HintKey) (node string, ok bool) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if node, ok = h.currentGeneration[key]; !ok {
		node, ok = h.previousGeneration[key]
	}
	return node, ok
}

// Set records or renews the node for key.
func (h *Hints) Set(key HintKey, node string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.currentGeneration == nil {
		// A round usually sets as many entries as the previous one.
		h.currentGeneration = make(map[HintKey]string, len(h.previousGeneration))
	}
	h.currentGeneration[key] = node
}

// DropOld deletes the entries that were not set since the previous DropOld. Call
// it once for each round of the loop.
func (h *Hints) DropOld() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.currentGeneration, h.previousGeneration = nil, h.currentGeneration
}
