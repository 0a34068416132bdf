package search

import "math"

// A shifter is the scratch space of shift.
type shifter struct {
	tick             int32   // numbers the sweeps, in twos
	mark             []int32 // by node: tick if it follows a carried node, tick-1 if it closes what one uses
	opening, closing []claim // by contest
	carried          []int32
	next             [2][]int32 // by direction and node: which came next when it was last swept
}

func newShifter(l *level) shifter {
	n, most := int(l.size()), max(len(l.opens.weight), len(l.closes.weight))
	return shifter{mark: make([]int32, n), opening: make([]claim, most), closing: make([]claim, most), next: [2][]int32{filled(n, none), filled(n, none)}}
}

// revisit makes the next shifts look again near v.
func (s *shifter) revisit(v int32) { s.next[0][v], s.next[1][v] = none, none }

// forget makes the next shifts look everywhere.
func (s *shifter) forget() {
	for v := range s.mark {
		s.revisit(int32(v))
	}
}

// A claim says that during one sweep a contest's event would fall among the carried nodes, and how far in.
type claim struct {
	tick int32
	time span
}

// shift moves each node later by up to reach places, wherever that gains most, and returns the gain.
// Nodes that must follow it are carried along, up to load in all.
func (s *state) shift(reach, load int32) (gain Weight) {
	if s.tick > math.MaxInt32-2*s.size() {
		s.shifter = newShifter(s.level)
	}
	// A sweep is worth repeating only if something within its reach has changed.
	next, news, swept := s.next[0], int32(math.MaxInt32), int32(0)
	if s.mirrored {
		next = s.next[1]
	}
	for i := s.size() - 2; i >= 0; i-- {
		if v := s.order[i]; next[v] != s.order[i+1] {
			next[v], news = s.order[i+1], i
		}
		if news-i > reach {
			continue
		}
		swept++
		if end, change := s.sweep(i, min(i+1+reach, s.size()), load); end != none {
			s.move(i, end)
			gain = gain.minus(change)
		}
	}
	s.spend(2, swept+s.size()/8)
	return gain
}

// sweep carries the node at start towards limit. It returns the position of the last node that it
// should pass, or none, and the exact change in cost.
func (s *state) sweep(start, limit, load int32) (end int32, best Weight) {
	const hub = 64
	s.tick += 2
	tick, mark := s.tick, s.mark
	var net, change Weight // of the carried nodes; so far
	var length span
	var opened int32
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
					s.opening[g] = claim{tick, length.offset(s.opens.insetAt(v, i))}
					opened++
				}
			}
			net, length = net.plus(s.net[v]), length.plus(s.length[v])
			for i, g := range s.closes.of.At(v) {
				s.closing[g] = claim{tick, length.offset(-s.closes.insetAt(v, i))}
				mark[s.closer[g]] = max(mark[s.closer[g]], tick-1)
			}
			continue
		}
		change = change.plus(s.net[v].times(length)).minus(net.times(s.length[v]))
		if mark[v] == tick-1 {
			for i, g := range s.closes.of.At(v) {
				if c := s.closing[g]; c.tick == tick && s.closer[g] == v {
					w := s.closes.weight[g]
					change, net = change.plus(w.times(c.time.offset(s.closes.insetAt(v, i)))), net.minus(w)
				}
			}
		}
		if opened > 0 {
			for i, g := range s.opens.of.At(v) {
				if c := s.opening[g]; c.tick == tick {
					w := s.opens.weight[g]
					change, net = change.plus(w.times(s.length[v].plus(c.time).offset(-s.opens.insetAt(v, i)))), net.minus(w)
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
