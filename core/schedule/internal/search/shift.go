package search

import "math"

// A shifter is the scratch space of shift.
type shifter struct {
	tick             int32   // numbers the sweeps, in twos
	mark             []int32 // by node: tick if it follows a carried node, tick-1 if it closes what one uses
	opening, closing []claim // by contest
	carried          []int32
	swept            [2][]int32 // by direction and node: which came next when it was last swept
}

// A claim says that during one sweep a contest's event would fall among the carried nodes, and how far in.
type claim struct{ tick, time int32 }

// shift moves each node later by up to reach places, wherever that gains most, and returns the gain.
// Nodes that must follow it are carried along, up to load in all.
func (s *state) shift(reach, load int32) (gain Weight) {
	if s.mark == nil {
		most := max(len(s.opener), len(s.closer))
		s.mark, s.opening, s.closing = make([]int32, s.size()), make([]claim, most), make([]claim, most)
	}
	swept := &s.swept[0]
	if s.mirrored {
		swept = &s.swept[1]
	}
	if *swept == nil {
		*swept = filled(int(s.size()), none)
	}
	next, news := *swept, int32(math.MaxInt32)
	for i := s.size() - 2; i >= 0; i-- {
		if v := s.order[i]; next[v] != s.order[i+1] {
			next[v], news = s.order[i+1], i
		}
		if news-i > reach {
			continue
		}
		if end, change := s.sweep(i, min(i+1+reach, s.size()), load); end != none {
			s.move(i, end)
			gain = gain.minus(change)
		}
	}
	return gain
}

// sweep carries the node at start towards limit. It returns the position of the last node that it
// should pass, or none, and the exact change in cost.
func (s *state) sweep(start, limit, load int32) (end int32, best Weight) {
	const hub = 64
	s.tick += 2
	tick, mark := s.tick, s.mark
	var net, change Weight // of the carried nodes; so far
	var length, opened int32
	end = none
	mark[s.order[start]] = tick
	for j, v := range s.order[start:limit] {
		if mark[v] == tick {
			if load--; load < 0 || len(s.succ.At(v)) > hub {
				break
			}
			for _, u := range s.succ.At(v) {
				mark[u] = tick
			}
			for i, g := range s.opens.of.At(v) {
				if s.opener[g] == v {
					s.opening[g] = claim{tick, length + s.opens.inset[int(s.opens.of.Offset(v))+i]}
					opened++
				}
			}
			net, length = net.plus(s.net[v]), length+s.length[v]
			for i, g := range s.closes.of.At(v) {
				s.closing[g] = claim{tick, length - s.closes.inset[int(s.closes.of.Offset(v))+i]}
				mark[s.closer[g]] = max(mark[s.closer[g]], tick-1)
			}
			continue
		}
		change = change.plus(s.net[v].times(length)).minus(net.times(s.length[v]))
		if mark[v] == tick-1 {
			for i, g := range s.closes.of.At(v) {
				if c := s.closing[g]; c.tick == tick && s.closer[g] == v {
					w := s.closes.weight[g]
					change, net = change.plus(w.times(c.time+s.closes.inset[int(s.closes.of.Offset(v))+i])), net.minus(w)
				}
			}
		}
		if opened > 0 {
			for i, g := range s.opens.of.At(v) {
				if c := s.opening[g]; c.tick == tick {
					w := s.opens.weight[g]
					change, net = change.plus(w.times(s.length[v]+c.time-s.opens.inset[int(s.opens.of.Offset(v))+i])), net.minus(w)
					s.opening[g].tick = 0
					opened--
				}
			}
		}
		if change.less(best) {
			end, best = start+int32(j), change
		}
	}
	return end, best
}

// move does what the last sweep found.
func (s *state) move(start, end int32) {
	stretch := s.order[start : end+1]
	passed := stretch[:0]
	s.carried = s.carried[:0]
	for _, v := range stretch {
		if s.mark[v] == s.tick {
			s.carried = append(s.carried, v)
		} else {
			passed = append(passed, v)
		}
	}
	copy(stretch[len(passed):], s.carried)
	for i, v := range stretch {
		s.position[v] = start + int32(i)
	}
	for _, v := range passed {
		for _, g := range s.opens.of.At(v) {
			if u, w := s.opener[g], s.opens.weight[g]; s.position[v] < s.position[u] {
				s.opener[g], s.net[u], s.net[v] = v, s.net[u].minus(w), s.net[v].plus(w)
			}
		}
	}
	for _, v := range s.carried {
		for _, g := range s.closes.of.At(v) {
			if u, w := s.closer[g], s.closes.weight[g]; s.position[v] > s.position[u] {
				s.closer[g], s.net[u], s.net[v] = v, s.net[u].plus(w), s.net[v].minus(w)
			}
		}
	}
}
