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
	const fewest = 256 // a small graph is cheap to search well
	return budget{ctx: ctx, effort: int64(p.Effort), allowed: int64(p.Effort) * int64(max(len(p.Order), fewest))}
}

func (b *budget) spend(units, nodes int32) { b.used += int64(units) * int64(nodes) }

func (b *budget) spent() bool { return b.used >= b.allowed || b.ctx.Err() != nil }
