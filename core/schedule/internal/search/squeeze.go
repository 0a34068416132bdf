package search

import "slices"

const (
	squeezeSteps  = 30 // at one peak, for each unit of effort
	squeezeRadius = 96 // nodes on each side of a peak that may move
)

// A squeezer searches exhaustively, near one peak, for an order that stays below it.
// Heat only approximates a limit, and misses the last few bytes where many small tensors overlap.
type squeezer struct {
	*state
	meter   *meter
	limit   []int64 // by device
	window  []int32 // of the order
	start   int32   // its position
	waiting []int32 // by place in the window: predecessors not yet run, or none once the node has
	path    []int32
	dead    map[uint64]struct{} // sets of nodes from which there is no way on
	steps   int64
}

// squeeze lowers the fullest device's peak, a few bytes at a time, for as long as it can.
func (p *peakSearch) squeeze(s *state) {
	q := squeezer{state: s, meter: p.meter, dead: map[uint64]struct{}{}}
	for !s.spent() {
		devices := p.contenders(p.limit)
		if len(devices) == 0 {
			return
		}
		q.limit = slices.Clone(p.limit)
		q.limit[devices[0]]--
		s.set(p.order)
		s.spend(3, s.size())
		fits := q.pass()
		if s.refresh(); !fits || !p.offer(s.order) {
			return
		}
	}
}

// pass rewrites the order around each node that is over the limit, and reports whether all now fit.
func (q *squeezer) pass() bool {
	m := q.meter
	defer m.reset()
	for i := int32(0); i < q.size(); i++ {
		if m.advance(q.order[i], q.limit) {
			continue
		}
		q.start = max(i-squeezeRadius, 0)
		q.window = q.order[q.start:min(i+squeezeRadius, q.size())]
		q.waiting, q.path = q.waiting[:0], q.path[:0]
		for _, v := range q.window {
			count := int32(0)
			for _, u := range q.pred.At(v) {
				if q.position[u] >= q.start {
					count++
				}
			}
			q.waiting = append(q.waiting, count)
		}
		for _, v := range slices.Backward(q.order[q.start : i+1]) {
			m.retreat(v)
		}
		clear(q.dead)
		q.steps = squeezeSteps * q.effort
		found := q.search(0, 0, -1, i-q.start)
		if q.used += squeezeSteps*q.effort - q.steps; !found || q.spent() {
			return false
		}
		for j, v := range q.path {
			q.window[j], q.position[v] = v, q.start+int32(j)
		}
		i = q.start + int32(len(q.path)) - 1
	}
	return true
}

// search extends the path until it has the same nodes as some prefix of the window that includes the
// peak. It tries nodes in their present order, so it first undoes the choices nearest the peak.
func (q *squeezer) search(set uint64, first, furthest, peak int32) bool {
	if done := int32(len(q.path)); done > peak && furthest < done {
		return true
	}
	if _, ok := q.dead[set]; ok {
		return false
	}
	for q.waiting[first] == none {
		first++
	}
	for j := first; int(j) < len(q.window); j++ {
		if q.steps < 0 {
			return false
		}
		if q.waiting[j] != 0 {
			continue
		}
		v := q.window[j]
		q.steps -= 1 + int64(q.meter.work(v)+len(q.succ.At(v)))/16
		before := q.meter.pooled()
		if !q.meter.advance(v, q.limit) {
			q.meter.retreat(v)
			continue
		}
		frees := q.meter.pooled() <= before
		q.release(v, -1)
		q.waiting[j], q.path = none, append(q.path, v)
		if q.search(set^scramble(j), first, max(furthest, j), peak) {
			return true
		}
		q.waiting[j], q.path = 0, q.path[:len(q.path)-1]
		q.release(v, 1)
		q.meter.retreat(v)
		if frees { // running it at once can only have helped, so nothing else will do better
			break
		}
	}
	q.dead[set] = struct{}{}
	return false
}

func (q *squeezer) release(v, by int32) {
	for _, u := range q.succ.At(v) {
		if j := q.position[u] - q.start; int(j) < len(q.waiting) {
			q.waiting[j] += by
		}
	}
}

// scramble gives each place a fixed pseudo-random number, and a set is the exclusive or of its members'.
// A collision costs at worst a missed gain.
func scramble(j int32) uint64 {
	x := uint64(j+1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	return (x ^ x>>27) * 0x94d049bb133111eb
}
