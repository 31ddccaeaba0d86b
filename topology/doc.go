// Package topology chooses the racks, blocks or NVLink domains for a gang. It works on
// plain values: the caller names the domains, and counts each node's slots.
//
// A level is one layer of the hierarchy, and a domain is a set of nodes at one level.
// A shape is a set of interchangeable members, and a slot is capacity for one of them.
// A [Tree] keeps the slots of each domain as nodes change, and a [Search] assigns the
// members of a [Group] to nodes.
//
// # Criteria
//
// Among the assignments inside one domain of the required level, the best has, in order:
//
//  1. The most members, and at least the minimum.
//  2. The fewest domains at each level, from the coarsest down to the preferred level.
//  3. The most attracting pods, and then the fewest slots left in the smallest domain
//     that encloses it (best fit).
//  4. The fewest domains at the remaining levels, nodes last.
//  5. The enclosing domain with the smallest path, and inside it the most members in
//     the domains whose names sort first.
//
// Domains that contain a bound member are free in criteria 2 and 4.
//
// For a group with one shape and no children the result is optimal. It costs time linear
// in the nodes if the gang fits in a parent of nodes, and at most nodes times members
// otherwise.
//
// With several shapes or with children the problem contains bin packing, and the search
// backtracks. It returns an assignment if one exists, a [Rejection] if none does, or
// [ErrSearchLimit]. It tries the finest domains first, and applies the criteria to one
// shape or child at a time, so the result need not be optimal. If not all members fit,
// every minimum is placed before any surplus.
package topology
