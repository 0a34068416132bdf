package search

import "github.com/passmgr/passmgr/core/schedule/internal/rows"

// chains returns runs of nodes that gain nothing from being parted, in a valid order if l's numbers are one.
//
// Where u alone precedes v, v alone follows u, and u adds at least as much weight for its length,
// whatever runs between them could as well run before u or after v.
func (l *level) chains() rows.Table {
	type run struct {
		least, most Weight // its net weight, with the contests going either way
		length      int32
		start       int
	}
	n := l.size()
	runs := rows.Make(int(n), int(n))
	var stack []run
	var chain []int32
	for head := range n {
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
				r.least, r.most = widen(r.least, r.most, Weight{}.minus(l.closes.weight[g]))
			}
			for len(stack) > 0 {
				top := stack[len(stack)-1]
				if top.least.times(r.length).less(r.most.times(top.length)) {
					break
				}
				r = run{top.least.plus(r.least), top.most.plus(r.most), top.length + r.length, top.start}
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
