package search

import (
	"cmp"
	"slices"
)

// depthFirst returns the order that computes each node's deepest predecessor first, and everything
// only when it is needed. It is given any valid order.
func (l *level) depthFirst(valid []int32) []int32 {
	n := l.size()
	depth := make([]int32, n)
	var stack []int32
	for _, v := range valid {
		for _, u := range l.pred.At(v) {
			depth[v] = max(depth[v], depth[u])
		}
		depth[v] += l.length[v].ops
		if len(l.succ.At(v)) == 0 {
			stack = append(stack, v)
		}
	}
	deepestOnTop := func(a, b int32) int { return cmp.Or(cmp.Compare(depth[a], depth[b]), cmp.Compare(b, a)) }
	slices.SortFunc(stack, deepestOnTop)

	order := make([]int32, 0, n)
	visited := make([]bool, n)
	for len(stack) > 0 {
		top := len(stack) - 1
		switch v := stack[top]; {
		case v < 0:
			order, stack = append(order, ^v), stack[:top]
		case visited[v]:
			stack = stack[:top]
		default:
			visited[v], stack[top] = true, ^v
			for _, u := range l.pred.At(v) {
				if !visited[u] {
					stack = append(stack, u)
				}
			}
			if len(stack) > top+2 {
				slices.SortFunc(stack[top+1:], deepestOnTop)
			}
		}
	}
	return order
}

// greedy returns the order that always runs the ready node that adds least to the live weight,
// and of equals the one that became ready last.
func (l *level) greedy() []int32 {
	n := l.size()
	net, waiting := slices.Clone(l.slope), make([]int32, n)
	openers := l.opens.of.Transpose(len(l.opens.weight))
	opened := make([]bool, len(l.opens.weight))
	// When one member of a closing is left, the exclusive or of those left is that member.
	left, last := make([]int32, len(l.closes.weight)), make([]int32, len(l.closes.weight))
	for v := range n {
		waiting[v] = int32(len(l.pred.At(v)))
		for _, g := range l.opens.of.At(v) {
			net[v] = net[v].plus(l.opens.weight[g])
		}
		for _, g := range l.closes.of.At(v) {
			left[g]++
			last[g] ^= v
		}
	}

	const newest = 1<<31 - 1
	var ready queue
	offered := make([]int32, 0, n) // the node of each entry that ready has had
	latest := make([]int32, n)     // each node's current entry
	offer := func(v int32) {
		if waiting[v] == 0 {
			latest[v], offered = int32(len(offered)), append(offered, v)
			ready.push(ratio(net[v], l.length[v], newest-latest[v]))
		}
	}
	for v := n - 1; v >= 0; v-- {
		offer(v)
	}
	order := make([]int32, 0, n)
	for len(ready) > 0 {
		entry := newest - ready.pop().number()
		v := offered[entry]
		if latest[v] != entry {
			continue
		}
		order, waiting[v] = append(order, v), none
		for _, g := range l.opens.of.At(v) {
			if !opened[g] {
				opened[g] = true
				for _, u := range openers.At(g) {
					net[u] = net[u].minus(l.opens.weight[g])
					offer(u)
				}
			}
		}
		for _, g := range l.closes.of.At(v) {
			last[g] ^= v
			if left[g]--; left[g] == 1 {
				net[last[g]] = net[last[g]].minus(l.closes.weight[g])
				offer(last[g])
			}
		}
		for _, u := range l.succ.At(v) {
			waiting[u]--
			offer(u)
		}
	}
	return order
}
