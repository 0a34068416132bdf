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
	leaper
}

func newState(l *level, order []int32) *state {
	s := &state{
		level: l, order: order, position: make([]int32, l.size()), net: make([]Weight, l.size()),
		opener: make([]int32, len(l.opens.weight)), closer: make([]int32, len(l.closes.weight)),
	}
	s.refresh()
	return s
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
		s.net[v], s.position[v] = Weight{}.minus(w), s.size()-1-s.position[v]
	}
}

// cost returns the cost of a stretch of an order, less a constant that depends only on which nodes it has.
func (l *level) cost(stretch, opener, closer []int32) (cost Weight) {
	time := int32(0)
	for _, v := range stretch {
		cost = cost.minus(l.slope[v].times(time))
		for i, g := range l.opens.of.At(v) {
			if opener[g] == v {
				cost = cost.minus(l.opens.weight[g].times(time + l.opens.inset[int(l.opens.of.Offset(v))+i]))
			}
		}
		time += l.length[v]
		for i, g := range l.closes.of.At(v) {
			if closer[g] == v {
				cost = cost.plus(l.closes.weight[g].times(time - l.closes.inset[int(l.closes.of.Offset(v))+i]))
			}
		}
	}
	return cost
}

// adopt takes from another valid order each stretch where it is cheaper, and returns the gain.
// Wherever two orders have run the same nodes, what comes before and after can be chosen separately.
func (s *state) adopt(other []int32) (gain Weight) {
	if other == nil {
		return gain
	}
	opener, closer := make([]int32, len(s.opener)), make([]int32, len(s.closer))
	s.findWinners(other, opener, closer)
	start, reach := 0, int32(0)
	for i, v := range other {
		if reach = max(reach, s.position[v]); int(reach) > i {
			continue
		}
		if ours, theirs := s.order[start:i+1], other[start:i+1]; i > start {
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

func (s *state) total() Weight { return s.cost(s.order, s.opener, s.closer) }
