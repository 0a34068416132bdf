package search

import (
	"math/bits"
	"slices"
	"sync"
)

const (
	shiftReach = 16 // places that shift looks ahead
	shiftLoad  = 6  // nodes that it carries
	blockNodes = 16 // the most nodes in a block of the coarse level
	nudging    = 10 // about the units for each node that one nudge takes

	hopeless   = 3       // a first order this many times as dear as the best is not worth gluing
	largeNodes = 1 << 15 // from here a level outgrows the processor's caches, and a second core pays
)

// start replaces the order by the best parts of several first orders, and returns those.
// Each suits graphs that the others do badly on, and local moves do not lead from one to another.
func (s *state) start() [][]int32 {
	orders := [][]int32{s.depthFirst(s.order)}
	if s.spend(2, s.size()); !s.spent() {
		s.level.mirror()
		backward := s.greedy()
		s.level.mirror()
		slices.Reverse(backward)
		s.spend(6, s.size())
		const gluing = 10 // units for each node and order; half of what is left may go on it
		affordable := (s.allowed - s.used) / (2 * gluing * int64(s.size()))
		orders = s.promising(append(orders, backward, s.greedy()), int(max(affordable, 1)))
	}

	given, ours := slices.Clone(s.order), orders
	var group sync.WaitGroup
	if last := len(orders) - 1; last > 0 && s.size() >= largeNodes {
		twin, allowance := s.clone(), s.budget
		group.Go(func() { newState(twin, orders[last], allowance).glueBothWays() })
		ours = orders[:last]
	}
	for _, order := range ours {
		s.set(order)
		s.glueBothWays()
		copy(order, s.order)
	}
	group.Wait()
	s.set(given)
	for _, order := range orders {
		s.adopt(order)
	}
	return orders
}

// promising drops the orders that are far worse than another, or the same in cost, and keeps no more than most.
func (l *level) promising(orders [][]int32, most int) [][]int32 {
	costs := make([]Weight, len(orders))
	least := int64(1) << 62
	for i, order := range orders {
		costs[i] = l.costOf(order)
		least = min(least, costs[i].Bytes)
	}
	var kept [][]int32
	for i, c := range costs {
		cheaper := 0
		for _, other := range costs {
			if other.less(c) {
				cheaper++
			}
		}
		// Where there are ranks, bytes say little about where an order leads.
		if cheaper < most && slices.Index(costs, c) == i && (l.ranked || least <= 0 || c.Bytes/hopeless <= least) {
			kept = append(kept, orders[i])
		}
	}
	return kept
}

func (s *state) glueBothWays() {
	for range 2 {
		if s.ctx.Err() == nil {
			s.adopt(s.glue(true))
		}
		s.mirror()
	}
}

// improve applies every move until a round gains too little.
func (s *state) improve() {
	for round, blocksPay := 0, true; s.affords(nudging, s.size()); round++ {
		gain := s.nudge(round > 0)
		if blocksPay && s.affords(nudging, s.size()) {
			coarse := s.nudgeBlocks()
			gain, blocksPay = gain.plus(coarse), coarse != Weight{}
		}
		if !s.worthwhile(gain) {
			return
		}
	}
}

// worthwhile reports whether a round that gained this much justifies another. The bar falls as
// effort rises, and is higher for a graph so large that a round takes seconds.
func (s *state) worthwhile(gain Weight) bool {
	total := s.cost(s.order, s.opener, s.closer)
	dearness := int64(1 + bits.Len32(uint32(s.size()/largeNodes)))
	exceeds := func(gain, total, parts int64) bool {
		return max(gain, -gain)/dearness > max(total, -total)/(parts*s.effort)
	}
	return exceeds(gain.Rank, total.Rank, 1000) || gain.Tie != 0 || exceeds(gain.Bytes, total.Bytes, 10)
}

// nudge moves nodes later and then earlier, and returns the gain.
func (s *state) nudge(glue bool) (gain Weight) {
	for range 2 {
		if s.ctx.Err() == nil {
			gain = gain.plus(s.adopt(s.leap())).plus(s.shift(shiftReach, shiftLoad))
			if glue {
				gain = gain.plus(s.adopt(s.glue(true)))
			}
		}
		s.mirror()
	}
	return gain
}

// nudgeBlocks nudges whole blocks of nodes, which makes moves that are too large for shift and leap.
func (s *state) nudgeBlocks() Weight {
	blocks := s.blocks(blockNodes)
	s.spend(3, s.size())
	l := s.contract(&blocks)
	coarse := newState(l, identity(l.size()), s.budget)
	coarse.nudge(false)
	s.budget = coarse.budget
	return s.adopt(expand(nil, &blocks, coarse.order))
}

// explore uses a generous budget to leave the local optimum. Gluing with no regard for who wins each
// contest gives a worse order, but repairing that often ends somewhere better.
func (s *state) explore() {
	const generous = 400 // units for each node
	for failures := 0; failures < 4 && s.affords(generous, s.size()); {
		incumbent, before := slices.Clone(s.order), s.costOf(s.order)
		if failures%2 == 0 {
			s.set(s.glue(false))
		} else {
			s.mirror()
			s.set(s.glue(false))
			s.mirror()
		}
		s.nudge(failures >= 2)
		s.improve()
		s.adopt(incumbent)
		if failures++; s.worthwhile(before.minus(s.costOf(s.order))) {
			failures = 0
		}
	}
}
