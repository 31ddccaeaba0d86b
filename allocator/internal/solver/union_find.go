package solver

import "github.com/kallot/kallot/internal/scratch"

// unionFind is a disjoint-set forest in which the lowest member is the root of its set.
type unionFind []int32

func (u *unionFind) reset(size int) {
	*u = scratch.Resize(*u, size)
	for i := range *u {
		(*u)[i] = int32(i)
	}
}

func (u unionFind) findRoot(i int) int {
	for int(u[i]) != i {
		u[i] = u[u[i]]
		i = int(u[i])
	}
	return i
}

func (u unionFind) mergeSets(a, b int) {
	a, b = u.findRoot(a), u.findRoot(b)
	u[max(a, b)] = int32(min(a, b))
}

// mergeWithOrSetFirst merges i with *first, or stores i there if *first is negative.
func (u unionFind) mergeWithOrSetFirst(first *int32, i int) {
	if *first < 0 {
		*first = int32(i)
	} else {
		u.mergeSets(int(*first), i)
	}
}
