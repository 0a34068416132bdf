package search

import (
	"cmp"
	"math/bits"
	"slices"
)

// A leaper is the scratch space of leap.
type leaper struct {
	live     []Weight // after each position
	time     []span   // likewise
	lowest   []Weight // a binary tree over blocks of positions: the least of live in each
	target   []int32  // by position: the position that the node is to follow
	second   []int32  // by opening: the position of the member that runs second
	taken    []bool   // by opening, then by closing: another leap changes it
	handover []handover
}

// A handover is where a leaping node would take over a closing, or give up an opening.
type handover struct {
	position int32
	weight   Weight
}

// A flight is the search for one node's best place in a range where the cost of landing after
// position j is length*live[j] - net*time[j], plus a constant.
type flight struct {
	net          Weight
	bar          Weight // the cost to beat
	ranked, late bool   // the first two lanes are in use; the node adds weight, so later is better
	length       span
	from, to     int32 // the range, both included
	target       int32
	patience     int
}

const (
	leapSlack    = 8  // a node with no more places to choose from is left to shift
	leapPatience = 64 // subtrees that one flight may open
	leapUnit     = 4  // subtrees opened for a unit of work
	leapBlock    = 8  // positions in a leaf of the tree
)

// leap returns an order in which each node has moved later to its best place at any distance, or nil if none gains.
//
// All are judged against the current order and move at once, which is what keeps the time near
// linear. The result is valid, but may not be better.
func (s *state) leap() []int32 {
	n := s.size()
	s.survey()
	s.spend(2, n)
	moved := false
	for i := n - 1; i >= 0; i-- {
		v, limit := s.order[i], n-1
		s.target[i] = i
		for _, u := range s.succ.At(v) {
			p := s.position[u]
			if s.target[p] == p {
				limit = min(limit, p-1)
			} else {
				limit = min(limit, s.target[p])
			}
		}
		if limit-i > leapSlack {
			s.target[i] = s.bestLanding(i, limit)
			moved = moved || s.target[i] != i
		}
	}
	if !moved {
		return nil
	}
	// Leapers follow the node that they land on, in their old order.
	start := make([]int32, n+1)
	for _, t := range s.target {
		start[t+1]++
	}
	for i := range n {
		start[i+1] += start[i]
	}
	order := make([]int32, n)
	for _, stays := range []bool{true, false} {
		for i, t := range s.target {
			if (t == int32(i)) == stays {
				order[start[t]] = s.order[i]
				start[t]++
			}
		}
	}
	return order
}

// survey records the live weight along the current order.
func (s *state) survey() {
	n := s.size()
	leaves := 1 << bits.Len32(uint32(n-1)/leapBlock)
	if s.live == nil {
		s.live, s.time, s.target, s.lowest = make([]Weight, n), make([]span, n), make([]int32, n), make([]Weight, 2*leaves)
		s.second, s.taken = make([]int32, max(len(s.opener), len(s.closer))), make([]bool, len(s.opener)+len(s.closer))
	}
	clear(s.taken)
	clear(s.second)
	var live Weight
	var time span
	for i, v := range s.order {
		live, time = live.plus(s.net[v]), time.plus(s.length[v])
		s.live[i], s.time[i] = live, time
		if leaf := &s.lowest[leaves+i/leapBlock]; i%leapBlock == 0 || live.less(*leaf) {
			*leaf = live
		}
		for _, g := range s.opens.of.At(v) {
			if s.opener[g] != v && s.second[g] == 0 {
				s.second[g] = int32(i)
			}
		}
	}
	for i := leaves + int(n-1)/leapBlock + 1; i < 2*leaves; i++ {
		s.lowest[i] = live
	}
	for i := leaves - 1; i > 0; i-- {
		if s.lowest[i] = s.lowest[2*i]; s.lowest[2*i+1].less(s.lowest[i]) {
			s.lowest[i] = s.lowest[2*i+1]
		}
	}
}

// bestLanding returns the position up to limit that the node at i should follow, which may be i.
func (s *state) bestLanding(i, limit int32) int32 {
	v := s.order[i]
	openTaken, closeTaken := s.taken[:len(s.opener)], s.taken[len(s.opener):]
	s.handover = s.handover[:0]
	// Two leaps that change one contest would each misjudge it.
	consider := func(position int32, w Weight, taken bool) {
		if taken {
			limit = min(limit, position-1)
		} else if position <= limit {
			s.handover = append(s.handover, handover{position, w})
		}
	}
	for _, g := range s.opens.of.At(v) {
		if s.opener[g] == v {
			consider(s.second[g], s.opens.weight[g], openTaken[g])
		}
	}
	for _, g := range s.closes.of.At(v) {
		if s.closer[g] != v {
			consider(s.position[s.closer[g]], s.closes.weight[g], closeTaken[g])
		}
	}
	if len(s.handover) > 1 {
		slices.SortStableFunc(s.handover, func(a, b handover) int { return cmp.Compare(a.position, b.position) })
	}
	s.handover = append(s.handover, handover{position: limit + 1})

	f := flight{net: s.net[v], length: s.length[v], from: i + 1, target: i, patience: leapPatience, ranked: s.ranked}
	f.bar = s.live[i].times(f.length).minus(f.net.times(s.time[i]))
	for _, h := range s.handover {
		if f.to = min(h.position-1, limit); f.from <= f.to {
			s.fly(&f)
		}
		if h.position > limit {
			break
		}
		f.from, f.net = h.position, f.net.minus(h.weight)
		f.bar = f.bar.plus(h.weight.times(s.time[h.position])).minus(h.weight.times(f.length))
	}
	s.used += int64(leapPatience-f.patience) / leapUnit
	if f.target == i {
		return i
	}
	for _, g := range s.opens.of.At(v) {
		openTaken[g] = openTaken[g] || s.opener[g] == v
	}
	for _, g := range s.closes.of.At(v) {
		closeTaken[g] = closeTaken[g] || f.target >= s.position[s.closer[g]]
	}
	return f.target
}

// fly searches the flight's range in subtrees that double in width, so that the nearest, which are
// the hardest to rule out, are also the smallest.
func (s *leaper) fly(f *flight) {
	if f.late = (Weight{}).less(f.net); f.late {
		s.land(f, f.to, f.to) // often the best, and then it rules out most of the rest
	}
	leaves := int32(len(s.lowest) / 2)
	tree, start, width := leaves+f.from/leapBlock, f.from/leapBlock*leapBlock, int32(leapBlock)
	for start <= f.to {
		s.descend(f, tree, start, width)
		for tree, start = tree+1, start+width; tree%2 == 0 && start+width <= f.to; {
			tree, width = tree/2, 2*width
		}
	}
}

// descend searches the subtree that covers width positions from start, by branch and bound.
func (s *leaper) descend(f *flight, tree, start, width int32) {
	from, to := max(start, f.from), min(start+width-1, f.to)
	if from > to || f.patience == 0 {
		return
	}
	when := from
	if f.late {
		when = to
	}
	if !f.gains(&s.lowest[tree], s.time[when]) {
		return
	}
	f.patience--
	half := width / 2
	switch {
	case width == leapBlock:
		s.land(f, from, to)
	case f.late || s.lowest[2*tree+1].less(s.lowest[2*tree]):
		s.descend(f, 2*tree+1, start+half, half)
		s.descend(f, 2*tree, start, half)
	default:
		s.descend(f, 2*tree, start, half)
		s.descend(f, 2*tree+1, start+half, half)
	}
}

func (s *leaper) land(f *flight, from, to int32) {
	for j := from; j <= to; j++ {
		if f.gains(&s.live[j], s.time[j]) {
			f.bar, f.target = s.live[j].times(f.length).minus(f.net.times(s.time[j])), j
		}
	}
}

// gains reports whether landing at this live weight and time beats the best so far. The tie-break is left to shift.
func (f *flight) gains(live *Weight, time span) bool {
	if f.ranked {
		length, time := int64(f.length.ops), int64(time.ops)
		if cost := live.Rank*length - f.net.Rank*time; cost != f.bar.Rank {
			return cost < f.bar.Rank
		}
		if cost := live.Tie*length - f.net.Tie*time; cost != f.bar.Tie {
			return cost < f.bar.Tie
		}
	}
	return live.Bytes*int64(f.length.heat)-f.net.Bytes*int64(time.heat) < f.bar.Bytes
}
