package search

import (
	"cmp"
	"slices"

	"github.com/passmgr/passmgr/core/schedule/internal/rows"
)

const (
	hotShare  = 50 // a node is hot if within one part in this many of its device's peak
	mostHeat  = 32 // times the number of ops, in all; CostBits leaves room for it
	aloneBias = 16 // how much more a device's bytes count when it is lowered alone
)

// A score is the whole cost of an order.
type score struct {
	cost  Weight
	peaks []int64 // fullest first; nil if they are no part of the objective
}

// score returns the score of an order of the finest level. The meter may be nil.
func (l *level) score(order []int32, m *meter) score {
	if m == nil {
		return score{cost: l.costOf(order)}
	}
	m.readOps(order)
	return score{l.costOf(order), m.sortedPeaks()}
}

// compareUpToPeaks leaves out the summed bytes and the tie-break.
func (a score) compareUpToPeaks(b score) int {
	return cmp.Or(cmp.Compare(a.cost.Rank, b.cost.Rank), cmp.Compare(a.cost.Tie, b.cost.Tie), slices.Compare(a.peaks, b.peaks))
}

func (a score) less(b score) bool {
	c := a.compareUpToPeaks(b)
	return c < 0 || c == 0 && a.cost.less(b.cost)
}

// A peakSearch keeps the best order seen while states wander under heat.
type peakSearch struct {
	*meter
	cold  *level // with the true lengths
	order []int32
	best  score
	limit []int64 // the best order's peaks, by device
}

// offer reads an order, keeps it if it is the best yet, and reports whether it is so before the sum counts.
func (p *peakSearch) offer(order []int32) bool {
	p.read(order)
	sc := score{peaks: p.sortedPeaks()}
	if !p.cold.ranked && p.order != nil && slices.Compare(sc.peaks, p.best.peaks) > 0 {
		return false
	}
	sc.cost = p.cold.costOf(order)
	progress := p.order == nil || sc.compareUpToPeaks(p.best) < 0
	if progress || sc.less(p.best) {
		p.order, p.best, p.limit = append(p.order[:0], order...), sc, append(p.limit[:0], p.peaks...)
	}
	return progress
}

// lowerPeaks replaces an order with a low sum by one with low peaks, and as low a sum as they leave.
func (s *state) lowerPeaks(problem *Problem, m *meter, starts [][]int32) {
	s.used = 0
	// The cold level shares s's slopes, which are as they should be whenever s is not mirrored.
	cold := *s.level
	cold.length = slices.Clone(s.length)
	p := &peakSearch{meter: m, cold: &cold}
	lowSum := slices.Clone(s.order)
	p.offer(lowSum)
	if s.atLowestPeaks(m) {
		return
	}
	for _, order := range starts {
		p.offer(order)
	}
	p.heat(s, none)
	copy(s.length, cold.length)

	// Pooled bytes cannot see the gain in moving a tensor from a full device to an empty one.
	if devices := m.contenders(p.limit); len(devices) > 1 {
		for _, device := range devices {
			if s.spend(8, s.size()); !s.affords(nudging, s.size()) {
				break
			}
			finest, _ := newLevel(problem.favouring(device))
			alone := newState(finest.contract(&m.members), slices.Clone(p.order), s.budget)
			p.heat(alone, int(device))
			s.budget = alone.budget
		}
	}
	s.used = 0
	p.squeeze(s)
	if !slices.Equal(p.order, lowSum) {
		p.cool(s, lowSum)
	}
	s.set(p.order)
}

// atLowestPeaks reports whether the last reading is provably as good as any, to within what the
// effort cares about. In most networks it is: the peak is the activations kept for the backward pass.
func (s *state) atLowestPeaks(m *meter) bool {
	const mostTried = 16
	devices := m.contenders(m.peaks)
	if len(devices) > mostTried {
		return false
	}
	for _, device := range devices {
		peak := m.peaks[device] - m.resident[device]
		v := int32(slices.Index(m.height, reading{peak, device}))
		if v == none || m.unavoidable(v, s.reachable(v, &s.pred), s.reachable(v, &s.succ), device) < peak-peak/(20*s.effort) {
			return false
		}
	}
	return true
}

// reachable marks v and all that the edges lead to from it.
func (l *level) reachable(v int32, edges *rows.Table) []bool {
	marked := make([]bool, l.size())
	marked[v] = true
	for stack := []int32{v}; len(stack) > 0; {
		v, stack = stack[len(stack)-1], stack[:len(stack)-1]
		for _, u := range edges.At(v) {
			if !marked[u] {
				marked[u], stack = true, append(stack, u)
			}
		}
	}
	return marked
}

// heat lowers the peak of one device, or of all. Each round makes the nodes near a peak last longer,
// as far as bytes are concerned, so that a lower sum means less is live during them.
func (p *peakSearch) heat(s *state, device int) {
	ops := int64(len(p.meter.position))
	s.set(p.order)
	p.read(s.order)
	room := min(mostHeat*ops, 1<<30)
	patience := 2 + s.effort/300
	for failures := int64(0); failures < patience && s.affords(nudging, s.size()); {
		amount := min(ops<<min(2*failures, 4), room/2)
		room -= amount
		if amount == 0 || !p.warm(s, device, amount) {
			return
		}
		before := slices.Clone(s.order)
		s.nudge(false)
		s.spend(2, s.size())
		if failures++; !slices.Equal(before, s.order) && p.offer(s.order) {
			failures = 0
		}
	}
}

// warm shares out heat among the hot nodes of the last reading, and reports whether there were any.
func (p *peakSearch) warm(s *state, device int, amount int64) bool {
	excess := func(r reading) int64 {
		if device != none && int(r.device) != device || r.bytes == 0 {
			return 0
		}
		above := min(p.peaks[r.device], p.limit[r.device]) - p.resident[r.device]
		return max(r.bytes-(above-above/hotShare-1), 0)
	}
	var total float64
	for _, r := range p.height {
		total += float64(excess(r))
	}
	// Rounding the running total spreads a little heat over many nodes fairly.
	var sofar float64
	var given int32
	for v, r := range p.height {
		if e := excess(r); e > 0 {
			sofar += float64(e)
			share := int32(sofar/total*float64(amount)) - given
			s.length[v].heat, given = s.length[v].heat+share, given+share
			s.revisit(int32(v))
		}
	}
	return total > 0
}

// cool wins back summed bytes wherever that leaves the peaks as they are.
func (p *peakSearch) cool(s *state, lowSum []int32) {
	blend := func(other []int32) {
		p.read(other)
		tooFull := func(v int32) bool {
			r := p.height[v]
			return r.bytes+p.resident[r.device] > p.limit[r.device]
		}
		s.set(p.order)
		s.adoptUnless(other, tooFull)
		p.offer(s.order)
	}
	blend(lowSum)
	// Short moves change short stretches, so one that is too full does not take the rest with it.
	for _, reach := range []int32{shiftReach, 2} {
		s.set(p.order)
		for range 2 {
			s.forget()
			s.shift(reach, shiftLoad)
			s.mirror()
		}
		blend(slices.Clone(s.order))
	}
}

// favouring returns a copy of p in which the other devices' bytes count for little.
func (p *Problem) favouring(device uint16) *Problem {
	q := *p
	q.Weights = slices.Clone(p.Weights)
	for a, d := range p.Devices {
		if d != device {
			q.Weights[a].Bytes /= aloneBias
		}
	}
	return &q
}
