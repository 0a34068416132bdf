// Package search finds a cheap order of a graph that is known to have one.
//
// It contracts what should never be parted, tries a few cheap orders, and improves the best with
// three moves that each take near-linear time: glue, leap and shift. To lower the peak it makes the
// fullest moments count for more, and applies the same moves again.
package search

import (
	"context"

	"github.com/passmgr/passmgr/core/schedule/internal/rows"
)

// Problem is a graph with whole-number weights. Nodes from Ops on are barriers, which take no time.
type Problem struct {
	Ops      int
	From, To []int32 // the edges, links included
	Order    []int32 // a valid order of all nodes
	Stable   bool    // Order means something, so it settles draws and the result is never worse
	Linked   []bool  // by node: the one after it in Order must stay so
	Ranks    []int64 // by op, or nil

	Users    rows.Table // by alloc
	Weights  []Weight   // by alloc
	Devices  []uint16   // by alloc
	Resident []int64    // by device

	Peak   bool // minimise each device's peak bytes before their sum
	Effort int  // units of work for each node; see budget
}

// Run returns the best order that it finds.
func Run(ctx context.Context, p *Problem) ([]int32, error) {
	if len(p.Order) < 2 {
		return p.Order, ctx.Err()
	}
	finest, fixed := newLevel(p)
	l, members := reduce(p, finest, fixed)
	if p.Stable {
		l.preferOrder(p.Order, &members)
	}
	s := newState(l, identity(l.size()), newBudget(ctx, p))
	starts := s.start()
	if l.size() >= largeNodes {
		s, members = s.renumbered(&members, starts)
	}
	s.improve()
	s.explore()

	var m *meter
	if p.Peak {
		m = newMeter(p, members)
		s.lowerPeaks(p, m, starts)
	}
	order := expand(nil, &members, s.order)
	if p.Stable && !finest.score(order, m).less(finest.score(p.Order, m)) {
		order = p.Order
	}
	return order, ctx.Err()
}

// renumbered returns the state with its nodes numbered in their present order, so that the moves to
// come walk memory in sequence. It renumbers the nodes' ops, and other orders in place, to match.
func (s *state) renumbered(members *rows.Table, others [][]int32) (*state, rows.Table) {
	n := s.size()
	nodes, ops := rows.Group(int(n), identity(n), s.order), rows.Make(int(n), members.Size())
	for _, v := range s.order {
		for _, op := range members.At(v) {
			ops.Add(op)
		}
		ops.End()
	}
	for _, order := range others {
		for i, v := range order {
			order[i] = s.position[v]
		}
	}
	fresh := newState(s.contract(&nodes), identity(n), s.budget)
	fresh.gluer = s.gluer
	return fresh, ops
}

// preferOrder makes the given order of ops the cheapest in the last lane, if nothing else uses that lane.
func (l *level) preferOrder(order []int32, members *rows.Table) {
	for _, w := range l.slope {
		if w.Name != 0 {
			return
		}
	}
	// Scaled down so that n ops, times their positions, times n places cannot overflow.
	position, scale := positions(order), 1+int64(len(order))>>18*int64(len(order))>>18
	for v := range l.size() {
		if ops := members.At(v); len(ops) > 0 {
			l.slope[v].Name = int64(position[ops[0]]) / scale * int64(l.length[v].ops)
		}
	}
}

// A budget limits a stage of the search. A unit is about the work of visiting a node and its edges once.
type budget struct {
	ctx           context.Context
	effort        int64
	allowed, used int64
}

func newBudget(ctx context.Context, p *Problem) budget {
	// A small graph is cheap to search well. In a huge one every unit misses the caches, and takes longer.
	const fewest, many, hugeDiscount = 256, 1 << 18, 8
	nodes := max(len(p.Order), fewest)
	if nodes > many {
		nodes = many + (nodes-many)/hugeDiscount
	}
	return budget{ctx: ctx, effort: int64(p.Effort), allowed: int64(p.Effort) * int64(nodes)}
}

func (b *budget) spend(units, nodes int32) { b.used += int64(units) * int64(nodes) }

// affords reports whether there is enough left to spend that many units on each of the nodes.
func (b *budget) affords(units, nodes int32) bool {
	return b.used+int64(units)*int64(nodes) <= b.allowed && b.ctx.Err() == nil
}

func (b *budget) spent() bool { return b.used >= b.allowed || b.ctx.Err() != nil }
