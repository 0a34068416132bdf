package search

import "slices"

// A state is a valid order of a level's nodes, with what moves need to know about it.
type state struct {
	*level
	order          []int32
	position       []int32
	net            []Weight // the slope, with the contests that the node wins
	opener, closer []int32  // the winner of each contest
	mirrored       bool
	shifter
	gluer
	budget
	leaper
}

func newState(l *level, order []int32, b budget) *state {
	s := &state{
		level: l, order: order, budget: b, shifter: newShifter(l),
		position: make([]int32, l.size()), net: make([]Weight, l.size()),
		opener: make([]int32, len(l.opens.weight)), closer: make([]int32, len(l.closes.weight)),
	}
	s.refresh()
	return s
}

func (s *state) set(order []int32) {
	if !slices.Equal(s.order, order) {
		copy(s.order, order)
		s.refresh()
	}
}

// refresh derives the rest of the state from the order.
func (s *state) refresh() {
	for i, v := range s.order {
		s.position[v] = int32(i)
	}
	s.findWinners(s.order, s.opener, s.closer)
	copy(s.net, s.slope)
	for g, v := range s.opener {
		s.net[v] = s.net[v].plus(s.opens.weight[g])
	}
	for g, v := range s.closer {
		s.net[v] = s.net[v].minus(s.closes.weight[g])
	}
}

func (l *level) findWinners(order, opener, closer []int32) {
	if len(opener) > 0 {
		for _, v := range slices.Backward(order) {
			for _, g := range l.opens.of.At(v) {
				opener[g] = v
			}
		}
	}
	if len(closer) > 0 {
		for _, v := range order {
			for _, g := range l.closes.of.At(v) {
				closer[g] = v
			}
		}
	}
}

func (s *state) mirror() {
	s.level.mirror()
	s.mirrored = !s.mirrored
	slices.Reverse(s.order)
	s.opener, s.closer = s.closer, s.opener
	for v, w := range s.net {
		s.net[v], s.position[v] = w.negated(), s.size()-1-s.position[v]
	}
}

// cost returns the cost of a stretch of an order, less a constant that depends only on which nodes it has.
func (l *level) cost(stretch, opener, closer []int32) (cost Weight) {
	var time span
	for _, v := range stretch {
		cost = cost.minus(l.slope[v].times(time))
		for i, g := range l.opens.of.At(v) {
			if opener[g] == v {
				cost = cost.minus(l.opens.weight[g].times(time.offset(l.opens.insetAt(v, i))))
			}
		}
		time = time.plus(l.length[v])
		for i, g := range l.closes.of.At(v) {
			if closer[g] == v {
				cost = cost.plus(l.closes.weight[g].times(time.offset(-l.closes.insetAt(v, i))))
			}
		}
	}
	return cost
}

// adopt takes from another valid order each stretch where it is cheaper, and returns the gain.
// Wherever two orders have run the same nodes, what comes before and after can be chosen separately.
func (s *state) adopt(other []int32) Weight { return s.adoptUnless(other, nil) }

// adoptUnless leaves alone each stretch that has a barred node.
func (s *state) adoptUnless(other []int32, barred func(v int32) bool) (gain Weight) {
	if other == nil || slices.Equal(other, s.order) {
		return gain
	}
	s.spend(1, s.size())
	opener, closer := s.winners(other)
	start, reach := 0, int32(0)
	for i, v := range other {
		if reach = max(reach, s.position[v]); int(reach) > i {
			continue
		}
		if ours, theirs := s.order[start:i+1], other[start:i+1]; i > start && (barred == nil || !slices.ContainsFunc(theirs, barred)) {
			saved := s.cost(ours, s.opener, s.closer).minus(s.cost(theirs, opener, closer))
			if (Weight{}).less(saved) {
				copy(ours, theirs)
				gain = gain.plus(saved)
			}
		}
		start = i + 1
	}
	if gain != (Weight{}) {
		s.refresh()
	}
	return gain
}

func (l *level) winners(order []int32) (opener, closer []int32) {
	opener, closer = make([]int32, len(l.opens.weight)), make([]int32, len(l.closes.weight))
	l.findWinners(order, opener, closer)
	return opener, closer
}

func (l *level) costOf(order []int32) Weight {
	opener, closer := l.winners(order)
	return l.cost(order, opener, closer)
}
