// Package search finds a cheap order of a graph that is known to have one.
package search

import (
	"context"
	"slices"

	"github.com/passmgr/passmgr/core/schedule/internal/rows"
)

// Problem is a graph with whole-number weights. Nodes from Ops on are barriers, which take no time.
type Problem struct {
	Ops      int
	From, To []int32 // the edges, links included
	Order    []int32 // a valid order of all nodes, which stands where nothing is gained
	Linked   []bool  // by node: the one after it in Order must stay so
	Ranks    []int64 // by op, or nil

	Users    rows.Table // by alloc
	Weights  []Weight   // by alloc
	Devices  []uint16   // by alloc
	Resident []int64    // by device

	Peak   bool // minimise each device's peak bytes before their sum
	Effort int
}

// Run returns the best order that it finds.
func Run(ctx context.Context, p *Problem) ([]int32, error) {
	if len(p.Order) < 2 {
		return p.Order, nil
	}
	base, fixed := newLevel(p)
	runs := rows.Make(len(p.Order), len(p.Order))
	for i, v := range p.Order {
		runs.Add(v)
		if !p.Linked[v] && !(fixed[v] && i+1 < len(p.Order) && fixed[p.Order[i+1]]) {
			runs.End()
		}
	}
	l := base.contract(&runs)
	chains := l.chains()
	l = l.contract(&chains)
	s := newState(l, identity(l.size()))
	improve(s)
	if s.mirrored {
		s.mirror()
	}
	return expand(slices.Clone(p.Order), &runs, expand(nil, &chains, s.order)), ctx.Err()
}

func improve(s *state) {
	for i := range 4 {
		incumbent := slices.Clone(s.order)
		if i < 2 {
			copy(s.order, s.depthFirst(s.order))
		} else {
			copy(s.order, s.greedy())
		}
		s.refresh()
		for range 2 {
			s.adopt(s.glue(true))
			s.mirror()
		}
		s.adopt(incumbent)
		s.mirror()
	}
	for range 6 {
		s.adopt(s.leap(0))
		s.shift(16, 6)
		s.adopt(s.glue(true))
		s.mirror()
	}
}
