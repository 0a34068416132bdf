package search

import "github.com/passmgr/passmgr/core/schedule/internal/rows"

// reduce returns the level to search, whose nodes' numbers are a valid order, and the ops of each node.
func reduce(p *Problem, finest *level, fixed []bool) (*level, rows.Table) {
	n := len(p.Order)
	runs := rows.Make(n, n)
	for i, v := range p.Order {
		runs.Add(v)
		if !p.Linked[v] && (!fixed[v] || i+1 == n || !fixed[p.Order[i+1]]) {
			runs.End()
		}
	}
	linked := finest.contract(&runs)
	order := identity(linked.size())
	if !p.Stable {
		// Numbers that follow a sensible order keep the search's memory accesses close together.
		order = linked.depthFirst(order)
	}
	chains := linked.chains(order)
	members := rows.Make(chains.Len(), n)
	for chain := range int32(chains.Len()) {
		for _, run := range chains.At(chain) {
			for _, v := range runs.At(run) {
				members.Add(v)
			}
		}
		members.End()
	}
	return linked.contract(&chains), members
}

// chains returns runs of nodes that gain nothing from being parted, following a valid order.
//
// Where u alone precedes v, v alone follows u, and u adds at least as much weight for its length,
// whatever runs between them could as well run before u or after v.
func (l *level) chains(order []int32) rows.Table {
	type run struct {
		least, most Weight // its net weight, with the contests going either way
		length      span
		start       int
	}
	n := l.size()
	runs := rows.Make(int(n), int(n))
	var stack []run
	var chain []int32
	for _, head := range order {
		if p := l.pred.At(head); len(p) == 1 && len(l.succ.At(p[0])) == 1 {
			continue
		}
		stack, chain = stack[:0], chain[:0]
		for v := head; ; {
			r := run{l.slope[v], l.slope[v], l.length[v], len(chain)}
			chain = append(chain, v)
			for _, g := range l.opens.of.At(v) {
				r.least, r.most = widen(r.least, r.most, l.opens.weight[g])
			}
			for _, g := range l.closes.of.At(v) {
				r.least, r.most = widen(r.least, r.most, l.closes.weight[g].negated())
			}
			for len(stack) > 0 {
				top := stack[len(stack)-1]
				if top.least.times(r.length).less(r.most.times(top.length)) {
					break
				}
				r = run{top.least.plus(r.least), top.most.plus(r.most), top.length.plus(r.length), top.start}
				stack = stack[:len(stack)-1]
			}
			stack = append(stack, r)
			next := l.succ.At(v)
			if len(next) != 1 || len(l.pred.At(next[0])) != 1 {
				break
			}
			v = next[0]
		}
		for i, r := range stack {
			end := len(chain)
			if i+1 < len(stack) {
				end = stack[i+1].start
			}
			for _, v := range chain[r.start:end] {
				runs.Add(v)
			}
			runs.End()
		}
	}
	return runs
}

func widen(least, most, w Weight) (Weight, Weight) {
	if w.less(Weight{}) {
		return least.plus(w), most
	}
	return least, most.plus(w)
}

// blocks cuts the current order into runs of up to most nodes that are pressed together: each part
// of a run would gain by changing places with the part before it, and an edge prevents that.
func (s *state) blocks(most int32) rows.Table {
	type block struct {
		net         Weight
		length      span
		start, pred int32 // positions: of its first node, and of its latest predecessor
	}
	stack := make([]block, 0, s.size()/2)
	latestBefore := func(start, end int32) int32 {
		latest := int32(none)
		for _, v := range s.order[start:end] {
			for _, u := range s.pred.At(v) {
				if p := s.position[u]; p < start {
					latest = max(latest, p)
				}
			}
		}
		return latest
	}
	for i, v := range s.order {
		end := int32(i + 1)
		b := block{s.net[v], s.length[v], end - 1, latestBefore(end-1, end)}
		for len(stack) > 0 {
			top := stack[len(stack)-1]
			if b.pred < top.start || end-top.start > most || top.net.times(b.length).less(b.net.times(top.length)) {
				break
			}
			b = block{top.net.plus(b.net), top.length.plus(b.length), top.start, latestBefore(top.start, end)}
			stack = stack[:len(stack)-1]
		}
		stack = append(stack, b)
	}
	runs := rows.Make(len(stack), len(s.order))
	for i, b := range stack {
		end := s.size()
		if i+1 < len(stack) {
			end = stack[i+1].start
		}
		for _, v := range s.order[b.start:end] {
			runs.Add(v)
		}
		runs.End()
	}
	return runs
}
