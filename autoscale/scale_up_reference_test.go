package autoscale_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/autoscale"
)

// A packingProblem is scale-up in plain integers, for the reference implementations.
type packingProblem struct {
	podSizes, existingNodeSizes, templateSizes []cpuMemoryGPUs
	priceByTemplate                            []float64
	maxNodeCountByTemplate                     []int
}

func (s cpuMemoryGPUs) subtractRequests(other cpuMemoryGPUs) (remainder cpuMemoryGPUs, fits bool) {
	for i := range s {
		remainder[i] = s[i] - other[i]
	}
	return remainder, slices.Min(remainder[:]) >= 0
}

// generateProblem returns pods of shapeCount sizes, all of which fit the first template.
func generateProblem(seed uint64, podCount, shapeCount, templateCount int) packingProblem {
	random := rand.New(rand.NewPCG(seed, 1))
	problem := packingProblem{templateSizes: []cpuMemoryGPUs{{32, 64, 8}}}
	for range templateCount - 1 {
		problem.templateSizes = append(problem.templateSizes, cpuMemoryGPUs{8 << random.IntN(3), 16 << random.IntN(3), []int{0, 1, 2, 4}[random.IntN(4)]})
	}
	for _, size := range problem.templateSizes {
		problem.priceByTemplate = append(problem.priceByTemplate, math.Round(float64(size[0]+size[1]/4+5*size[2])*(80+40*random.Float64()))/100)
		problem.maxNodeCountByTemplate = append(problem.maxNodeCountByTemplate, math.MaxInt)
	}
	shapes := make([]cpuMemoryGPUs, shapeCount)
	for i := range shapes {
		shapes[i] = cpuMemoryGPUs{1 + random.IntN(14), 1 + random.IntN(28), []int{0, 0, 1, 1, 2, 3}[random.IntN(6)]}
	}
	for range podCount {
		problem.podSizes = append(problem.podSizes, shapes[random.IntN(shapeCount)])
	}
	return problem
}

func (p packingProblem) planScaleUp(t *testing.T) *autoscale.ScaleUpPlan {
	var objects []runtime.Object
	for i, size := range p.existingNodeSizes {
		objects = append(objects, newNodeObjects(fmt.Sprint("existing", i), size)...)
	}
	var templates []autoscale.Template
	for i, size := range p.templateSizes {
		templates = append(templates, newTemplate(fmt.Sprint("type", i), p.priceByTemplate[i], size))
		if p.maxNodeCountByTemplate[i] < math.MaxInt {
			templates[i].MaxCount = &p.maxNodeCountByTemplate[i]
		}
	}
	var pods []*corev1.Pod
	for i, size := range p.podSizes {
		pods = append(pods, newReplicaSetPod(fmt.Sprint("pod", i), size))
	}
	plan := planAndReplayScaleUp(t, loadCluster(t, objects...), pods, templates...)
	require.True(t, plan.AllPlaced())
	return plan
}

// computeOptimalCost returns the least cost of adding pods to the nodes with the given free
// capacities and to new nodes. It tries every assignment.
func (p packingProblem) computeOptimalCost(pods, freeCapacityByNode []cpuMemoryGPUs) float64 {
	if len(pods) == 0 {
		return 0
	}
	best := math.Inf(1)
	for i := range freeCapacityByNode {
		if rest, fits := freeCapacityByNode[i].subtractRequests(pods[0]); fits {
			best = min(best, p.computeOptimalCost(pods[1:], slices.Replace(slices.Clone(freeCapacityByNode), i, i+1, rest)))
		}
	}
	for i, size := range p.templateSizes {
		if rest, fits := size.subtractRequests(pods[0]); fits && p.maxNodeCountByTemplate[i] > 0 {
			p.maxNodeCountByTemplate[i]--
			best = min(best, p.priceByTemplate[i]+p.computeOptimalCost(pods[1:], append(slices.Clip(freeCapacityByNode), rest)))
			p.maxNodeCountByTemplate[i]++
		}
	}
	return best
}

// computeFirstFitDecreasingCost returns the cost on the best single template. Pods are ordered by their
// largest share of the node, and then as in the input.
func (p packingProblem) computeFirstFitDecreasingCost() float64 {
	best := math.Inf(1)
	for i, size := range p.templateSizes {
		getDominantShare := func(pod cpuMemoryGPUs) (share float64) {
			for d := range pod {
				share = max(share, float64(pod[d])/float64(max(size[d], 1)))
			}
			return share
		}
		var freeCapacityByNode []cpuMemoryGPUs
		cost := 0.0
		for _, pod := range slices.SortedStableFunc(slices.Values(p.podSizes), func(a, b cpuMemoryGPUs) int { return cmp.Compare(getDominantShare(b), getDominantShare(a)) }) {
			nodeIndex := slices.IndexFunc(freeCapacityByNode, func(node cpuMemoryGPUs) bool { _, fits := node.subtractRequests(pod); return fits })
			if nodeIndex < 0 {
				nodeIndex, freeCapacityByNode = len(freeCapacityByNode), append(freeCapacityByNode, size)
				cost += p.priceByTemplate[i]
			}
			var fits bool
			freeCapacityByNode[nodeIndex], fits = freeCapacityByNode[nodeIndex].subtractRequests(pod)
			if !fits {
				cost = math.Inf(1)
			}
		}
		best = min(best, cost)
	}
	return best
}

func TestScaleUpEqualsExhaustiveSearch(t *testing.T) {
	for seed := range uint64(150) {
		problem := generateProblem(seed, 3+int(seed%5), 1+int(seed%7), 3)
		if seed%3 == 0 {
			problem.existingNodeSizes = []cpuMemoryGPUs{{12, 24, 2}, {8, 16, 0}}[:1+seed%2]
		}
		if seed%4 == 0 {
			problem.maxNodeCountByTemplate[1] = 1
		}
		plan := problem.planScaleUp(t)
		expectedCost := problem.computeOptimalCost(problem.podSizes, problem.existingNodeSizes)
		require.InDelta(t, expectedCost, plan.Cost, 1e-6, "seed %d", seed)
		require.InDelta(t, expectedCost, plan.CostLowerBound, 1e-6, "seed %d", seed)
	}
}

// The bound of a larger input must not exceed the cost of a known solution: that of many copies
// of a small optimal one.
func TestLowerBoundDoesNotExceedKnownSolutionCost(t *testing.T) {
	const copyCount = 20
	for seed := range uint64(15) {
		problem := generateProblem(seed, 6, 6, 3)
		problem.existingNodeSizes = []cpuMemoryGPUs{{12, 24, 2}}[:seed%2]
		knownCost := copyCount * problem.computeOptimalCost(problem.podSizes, problem.existingNodeSizes)
		problem.podSizes, problem.existingNodeSizes = slices.Repeat(problem.podSizes, copyCount), slices.Repeat(problem.existingNodeSizes, copyCount)
		require.LessOrEqual(t, problem.planScaleUp(t).CostLowerBound, knownCost+1e-6, "seed %d", seed)
	}
}

func TestScaleUpIsNoWorseThanFirstFitDecreasing(t *testing.T) {
	const seedCount = 12
	gapSum := 0.0
	largestGap := 0.0
	savingSum := 0.0
	for seed := range uint64(seedCount) {
		problem := generateProblem(seed, 300, []int{3, 8, 20, 200}[seed%4], 6)
		plan, referenceCost := problem.planScaleUp(t), problem.computeFirstFitDecreasingCost()
		require.LessOrEqual(t, plan.Cost, referenceCost+1e-6, "seed %d", seed)
		gap := plan.Cost/plan.CostLowerBound - 1
		t.Logf("seed %d: cost %.1f, bound %.1f, first-fit decreasing %.1f", seed, plan.Cost, plan.CostLowerBound, referenceCost)
		gapSum += gap
		savingSum += 1 - plan.Cost/referenceCost
		largestGap = max(largestGap, gap)
	}
	t.Logf("gap to the lower bound: mean %.1f%%, largest %.1f%%; saving over first-fit decreasing: mean %.1f%%",
		100*gapSum/seedCount, 100*largestGap, 100*savingSum/seedCount)
}
