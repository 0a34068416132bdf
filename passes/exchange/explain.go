package exchange

import (
	"fmt"
	"slices"

	"github.com/passmgr/passmgr/core/ir"
)

// explain says what became of the nearest two transfers with the given names.
func explain(groupers []*grouper, a, b string) string {
	var in *grouper
	var first, second *ir.Op
	for _, x := range groupers {
		if p, q := x.nearest(a, b); p != nil && (in == nil || q.ID-p.ID < second.ID-first.ID) {
			in, first, second = x, p, q
		}
	}
	switch {
	case in == nil:
		return fmt.Sprintf("the transfers of %q and %q are not merged: no function has both", a, b)
	case in.groupOf[first.ID] == in.groupOf[second.ID]:
		return fmt.Sprintf("%v and %v are merged, in %v", first, second, in.f)
	}
	return fmt.Sprintf("%v and %v are not merged, in %v: %v", first, second, in.f, in.whyApart(first, second))
}

// nearest returns, in order, the closest pair of ops that transfer one name each.
func (x *grouper) nearest(a, b string) (first, second *ir.Op) {
	var latest [2]*ir.Op
	for _, op := range x.f.Ops {
		previous := latest
		for i, name := range []string{a, b} {
			if !slices.ContainsFunc(op.Transfers(), func(t ir.Transfer) bool { return matches([]string{name}, nameOf(t.Symbol)) }) {
				continue
			}
			latest[i] = op
			if other := previous[1-i]; other != nil && (first == nil || op.ID-other.ID < second.ID-first.ID) {
				first, second = other, op
			}
		}
	}
	return first, second
}

// whyApart asks whether the two could merge if they were alone, and otherwise blames what ended the first one's group.
func (x *grouper) whyApart(first, second *ir.Op) reason {
	actual, alone := x.groupOf[first.ID], x.begin(first)
	for _, op := range slices.Backward(x.f.Ops[first.ID+1 : second.ID]) {
		if slices.Contains(x.needs[op.ID], first) {
			alone.hi = op.ID
		}
	}
	x.groupOf[first.ID] = alone
	why := x.join(alone, second)
	if x.groupOf[first.ID] = actual; why.given() {
		return why
	}
	return because("they could be, but the first is in an exchange of %d ops that the next transfer could not join (%v)", len(actual.ops), actual.ended)
}
