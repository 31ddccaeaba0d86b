package quota

import (
	"container/heap"
	"math"
	"slices"
)

// Load returns the dominant share of the group of pod: the highest ratio of used
// to runtime over its resources, where 0 is idle and 1 is full. Among pods of
// equal priority, a queue that prefers the lower load serves groups fairly. The
// default and system groups always have a load of 0.
func (l *Ledger) Load(pod *Prepared) (dominantShare float64) {
	l.runQueryWithPodsAsDemand([]*Prepared{pod}, func(mayRefreshRuntimeQuotas bool) bool {
		_, entry := l.podOrClaimEntries.Find(pod.podOrClaimEntryKey)
		if entry == nil || entry.groupSlot < builtinGroupCount {
			return true
		}
		var buffer groupPathBuffer
		path, ok := l.computeRuntimeQuotas(entry.groupSlot, mayRefreshRuntimeQuotas, &buffer)
		for i := 0; ok && i < len(path.groups[0].accounts); i++ {
			dominantShare = max(dominantShare, computeUsageRatio(path.groups[0].accounts[i].used, path.getRuntimeQuota(0, i)))
		}
		return ok
	})
	return dominantShare
}

func computeUsageRatio(used int128Sum, limit int64) float64 {
	switch {
	case used == int128Sum{}:
		return 0
	case limit == 0:
		return math.Inf(1)
	}
	return float64(used.ClampToNonNegativeInt64()) / float64(limit)
}

// Order returns the indexes of the pending pods in a fair order. Only adjacent
// pods of equal priority are reordered. At each level of the tree, the next pod
// comes from the group with the lowest Load, counting the pods before it as
// placed; ties go to the lower index. So pods of one group keep their order. Pods
// of the default and system groups keep their indexes.
func (l *Ledger) Order(pods []*Prepared) []int {
	var root *fairQueue
	var leafQueueByPodIndex []*fairQueue
	ungated := slices.DeleteFunc(slices.Clone(pods), func(pod *Prepared) bool { return pod.isGated })
	l.runQueryWithPodsAsDemand(ungated, func(mayRefreshRuntimeQuotas bool) bool {
		root, leafQueueByPodIndex = l.buildQueues(pods, mayRefreshRuntimeQuotas)
		return root != nil
	})
	order := make([]int, len(pods))
	for start, end := 0, 0; start < len(pods); start = end {
		for ; end < len(pods) && pods[end].priority == pods[start].priority; end++ {
			if leafQueueByPodIndex[end] != nil {
				leafQueueByPodIndex[end].push(end)
			}
		}
		for i := start; i < end; i++ {
			order[i] = i
			if leafQueueByPodIndex[i] != nil {
				order[i] = root.popAndAddUsage(pods)
			}
		}
	}
	return order
}

// A fairQueue contains the pending pods in and below one group.
type fairQueue struct {
	parent           *fairQueue
	podIndexes       []int     // of a leaf
	nonEmptyChildren queueHeap // the non-empty ones
	nextPodIndex     int       // the pod that popAndAddUsage would return
	heapIndex        int       // in the parent's heap, or -1

	usage         []queueUsage
	dominantShare float64
}

type queueUsage struct {
	name  internedResourceName
	used  int128Sum
	limit int64
}

// buildQueues copies the part of the tree that contains pods. It returns the root
// and each pod's leaf, or nil if runtimes are stale.
func (s *ledgerState) buildQueues(pods []*Prepared, mayRefreshRuntimeQuotas bool) (root *fairQueue, leafQueueByPodIndex []*fairQueue) {
	root, leafQueueByPodIndex = &fairQueue{}, make([]*fairQueue, len(pods))
	queues := map[int32]*fairQueue{rootSlot: root, noSlot: root}
	for i, pod := range pods {
		_, entry := s.podOrClaimEntries.Find(pod.podOrClaimEntryKey)
		if entry == nil || entry.groupSlot < builtinGroupCount || entry.isBoundOrReserved() {
			continue
		}
		if queues[entry.groupSlot] == nil {
			var buffer groupPathBuffer
			path, ok := s.computeRuntimeQuotas(entry.groupSlot, mayRefreshRuntimeQuotas, &buffer)
			if !ok {
				return nil, nil
			}
			getOrAddQueue(queues, entry.groupSlot, path, 0)
		}
		leafQueueByPodIndex[i] = queues[entry.groupSlot]
	}
	return root, leafQueueByPodIndex
}

func getOrAddQueue(queues map[int32]*fairQueue, slot int32, path groupPath, level int) *fairQueue {
	if q := queues[slot]; q != nil {
		return q
	}
	g := path.groups[level]
	q := &fairQueue{parent: getOrAddQueue(queues, g.parentSlot, path, level+1), heapIndex: -1, usage: make([]queueUsage, len(g.accounts))}
	for i := range g.accounts {
		q.usage[i] = queueUsage{g.accounts[i].name, g.accounts[i].used, path.getRuntimeQuota(level, i)}
	}
	q.addUsage(nil)
	queues[slot] = q
	return q
}

func (q *fairQueue) addUsage(request amountList) {
	for i := range q.usage {
		u := &q.usage[i]
		u.used.Add(request.get(u.name))
		q.dominantShare = max(q.dominantShare, computeUsageRatio(u.used, u.limit))
	}
}

func (q *fairQueue) push(podIndex int) {
	q.podIndexes = append(q.podIndexes, podIndex)
	for ; q.parent != nil; q = q.parent {
		q.fixParentHeap()
	}
}

func (q *fairQueue) popAndAddUsage(pods []*Prepared) int {
	for len(q.nonEmptyChildren) > 0 {
		q = q.nonEmptyChildren[0]
	}
	podIndex := q.podIndexes[0]
	q.podIndexes = q.podIndexes[1:]
	for ; q.parent != nil; q = q.parent {
		q.addUsage(pods[podIndex].request)
		q.fixParentHeap()
	}
	return podIndex
}

// fixParentHeap restores the order of the parent's heap after a change to q.
func (q *fairQueue) fixParentHeap() {
	switch {
	case len(q.podIndexes) > 0:
		q.nextPodIndex = q.podIndexes[0]
	case len(q.nonEmptyChildren) > 0:
		q.nextPodIndex = q.nonEmptyChildren[0].nextPodIndex
	default:
		heap.Remove(&q.parent.nonEmptyChildren, q.heapIndex)
		return
	}
	if q.heapIndex < 0 {
		heap.Push(&q.parent.nonEmptyChildren, q)
	} else {
		heap.Fix(&q.parent.nonEmptyChildren, q.heapIndex)
	}
}

type queueHeap []*fairQueue

func (h queueHeap) Len() int { return len(h) }

func (h queueHeap) Less(i, j int) bool {
	return h[i].dominantShare < h[j].dominantShare || h[i].dominantShare == h[j].dominantShare && h[i].nextPodIndex < h[j].nextPodIndex
}

func (h queueHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *queueHeap) Push(x any) {
	q := x.(*fairQueue)
	q.heapIndex, *h = len(*h), append(*h, q)
}

func (h *queueHeap) Pop() any {
	last := len(*h) - 1
	q := (*h)[last]
	q.heapIndex, *h = -1, slices.Delete(*h, last, last+1)
	return q
}
