package search

import (
	"slices"

	"github.com/passmgr/passmgr/core/schedule/internal/rows"
)

const none = -1

// A level is the problem at some coarseness: each node stands for a fixed run of ops.
//
// An alloc is two events: its weight becomes live, and stops being so. An event that always falls to
// the same node is part of that node's slope. Any other is contested between several nodes.
type level struct {
	length     []span
	slope      []Weight // the change in live weight across the node
	ranked     bool     // some weight has a rank or a tie
	pred, succ rows.Table
	opens      contests // won by the member that runs first
	closes     contests // won by the member that runs last
}

// contests are the events of one kind whose node depends on the order.
type contests struct {
	weight []Weight
	of     rows.Table // the contests that each node is a member of
	inset  []int32    // beside of: how many of the node's ops precede an opening, or follow a closing
}

// insetAt returns the inset for v's i-th contest.
func (c *contests) insetAt(v int32, i int) int32 { return c.inset[int(c.of.Offset(v))+i] }

func (l *level) size() int32 { return int32(len(l.length)) }

// clone returns a level that can be mirrored without affecting l.
func (l *level) clone() *level {
	c := *l
	c.slope = slices.Clone(l.slope)
	return &c
}

// mirror reverses time. Every method that moves nodes later thereby serves to move them earlier.
func (l *level) mirror() {
	l.pred, l.succ = l.succ, l.pred
	l.opens, l.closes = l.closes, l.opens
	for v, w := range l.slope {
		l.slope[v] = w.negated()
	}
}

// newLevel returns the finest level, whose nodes are the problem's.
func newLevel(p *Problem) (l *level, fixed []bool) {
	n := len(p.Order)
	l = &level{length: make([]span, n), slope: make([]Weight, n), succ: rows.Group(n, p.From, p.To)}
	l.pred = l.succ.Transpose(n)
	for v := range p.Ops {
		l.length[v] = span{1, 1}
	}
	for v, rank := range p.Ranks {
		l.slope[v].Rank = -rank
	}
	l.ranked = p.Ranks != nil || slices.ContainsFunc(p.Weights, func(w Weight) bool { return w.Rank|w.Tie != 0 })
	era, fixed := l.eras(p.Order)

	var opens, closes rows.Table
	var users, firsts, lasts []int32
	user, follows, precedes := filled(n, none), filled(n, none), filled(n, none)
	for a, w := range p.Weights {
		a := int32(a)
		users = users[:0]
		firstEra, lastEra := int32(n), int32(0)
		for _, v := range p.Users.At(a) {
			if user[v] != a {
				user[v], users = a, append(users, v)
				firstEra, lastEra = min(firstEra, era[v]), max(lastEra, era[v])
			}
		}
		if len(users) < 2 || w == (Weight{}) {
			continue
		}
		l.findEdges(users, a, user, follows, precedes)
		firsts, lasts = firsts[:0], lasts[:0]
		for _, v := range users {
			if follows[v] != a && era[v] == firstEra {
				firsts = append(firsts, v)
			}
			if precedes[v] != a && era[v] == lastEra {
				lasts = append(lasts, v)
			}
		}
		if !l.opens.add(&opens, firsts, w) {
			l.slope[firsts[0]] = l.slope[firsts[0]].plus(w)
		}
		if !l.closes.add(&closes, lasts, w) {
			l.slope[lasts[0]] = l.slope[lasts[0]].minus(w)
		}
	}
	l.opens.of, l.closes.of = opens.Transpose(n), closes.Transpose(n)
	l.opens.inset, l.closes.inset = make([]int32, opens.Size()), make([]int32, closes.Size())
	return l, fixed
}

// findEdges marks the users of an alloc that directly follow or precede another. It skips the
// edges between two hubs, which is safe and keeps the time linear.
func (l *level) findEdges(users []int32, alloc int32, user, follows, precedes []int32) {
	const hub = 32
	skipped := false
	for _, v := range users {
		if len(l.pred.At(v)) > hub {
			skipped = true
			continue
		}
		for _, u := range l.pred.At(v) {
			if user[u] == alloc {
				precedes[u], follows[v] = alloc, alloc
			}
		}
	}
	for _, u := range users {
		if !skipped || len(l.succ.At(u)) > hub {
			continue
		}
		for _, v := range l.succ.At(u) {
			if user[v] == alloc {
				precedes[u], follows[v] = alloc, alloc
			}
		}
	}
}

// add records a contest, unless there is only one member.
func (c *contests) add(table *rows.Table, members []int32, w Weight) bool {
	if len(members) == 1 {
		return false
	}
	for _, v := range members {
		table.Add(v)
	}
	table.End()
	c.weight = rows.Push(c.weight, w)
	return true
}

// eras finds the fixed nodes, which edges order with respect to all others, and numbers the
// stretches that they cut the graph into. Each fixed node is an era by itself.
func (l *level) eras(order []int32) (era []int32, fixed []bool) {
	n := l.size()
	position := positions(order)
	fixed, era = make([]bool, n), make([]int32, n)
	// A node precedes all that come after it if each of those has a predecessor no earlier than it.
	for i, bound := n-1, n; i >= 0; i-- {
		fixed[order[i]] = bound >= i
		latest := int32(none)
		for _, u := range l.pred.At(order[i]) {
			latest = max(latest, position[u])
		}
		bound = min(bound, latest)
	}
	bound, current := int32(0), int32(0)
	for i, v := range order {
		fixed[v] = fixed[v] && bound <= int32(i)
		earliest := n
		for _, u := range l.succ.At(v) {
			earliest = min(earliest, position[u])
		}
		bound = max(bound, earliest)
		if i > 0 && (fixed[v] || fixed[order[i-1]]) {
			current++
		}
		era[v] = current
	}
	return era, fixed
}

// contract returns the level whose node i is the run runs.At(i) of l's nodes.
func (l *level) contract(runs *rows.Table) *level {
	n := runs.Len()
	c := &level{ranked: l.ranked, length: make([]span, n), slope: make([]Weight, n), succ: rows.Make(n, l.succ.Size())}
	parent, offset := make([]int32, l.size()), make([]int32, l.size())
	for r := range int32(n) {
		for _, v := range runs.At(r) {
			parent[v], offset[v] = r, c.length[r].ops
			c.length[r] = c.length[r].plus(l.length[v])
			c.slope[r] = c.slope[r].plus(l.slope[v])
		}
	}
	seen := filled(n, none)
	for r := range int32(n) {
		seen[r] = r
		for _, v := range runs.At(r) {
			for _, u := range l.succ.At(v) {
				if to := parent[u]; seen[to] != r {
					seen[to] = r
					c.succ.Add(to)
				}
			}
		}
		c.succ.End()
	}
	c.pred = c.succ.Transpose(n)
	c.opens = l.opens.contract(runs, c.slope, 1, func(v int32) int32 { return offset[v] })
	c.closes = l.closes.contract(runs, c.slope, -1, func(v int32) int32 { return c.length[parent[v]].ops - offset[v] - l.length[v].ops })
	return c
}

// contract returns the contests between runs. One within a single run is added to its slope, with the given sign.
func (c *contests) contract(runs *rows.Table, slope []Weight, sign int32, inset func(v int32) int32) contests {
	const several = -2
	n := int32(runs.Len())
	home := filled(len(c.weight), none)
	for r := range n {
		for _, v := range runs.At(r) {
			for _, g := range c.of.At(v) {
				if home[g] == none {
					home[g] = r
				} else if home[g] != r {
					home[g] = several
				}
			}
		}
	}
	out := contests{weight: make([]Weight, 0, len(c.weight)), of: rows.Make(int(n), c.of.Size()), inset: make([]int32, 0, c.of.Size())}
	number, slot := filled(len(c.weight), none), filled(len(c.weight), none)
	for r := range n {
		first := int32(len(out.inset))
		for _, v := range runs.At(r) {
			for i, g := range c.of.At(v) {
				if home[g] != several {
					if home[g] != none {
						slope[r], home[g] = slope[r].plus(c.weight[g].times(span{sign, sign})), none
					}
					continue
				}
				if number[g] == none {
					number[g], out.weight = int32(len(out.weight)), append(out.weight, c.weight[g])
				}
				depth := inset(v) + c.insetAt(v, i)
				if slot[g] >= first {
					out.inset[slot[g]] = min(out.inset[slot[g]], depth)
					continue
				}
				slot[g], out.inset = int32(len(out.inset)), append(out.inset, depth)
				out.of.Add(number[g])
			}
		}
		out.of.End()
	}
	return out
}

// expand appends the nodes of the given runs to order[:0].
func expand(order []int32, runs *rows.Table, coarse []int32) []int32 {
	order = slices.Grow(order[:0], runs.Size())
	for _, r := range coarse {
		order = append(order, runs.At(r)...)
	}
	return order
}

func positions(order []int32) []int32 {
	position := make([]int32, len(order))
	for i, v := range order {
		position[v] = int32(i)
	}
	return position
}

func filled(n int, value int32) []int32 {
	s := make([]int32, n)
	for i := range s {
		s[i] = value
	}
	return s
}

func identity(n int32) []int32 {
	s := make([]int32, n)
	for i := range s {
		s[i] = int32(i)
	}
	return s
}
