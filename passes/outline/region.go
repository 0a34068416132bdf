package outline

import (
	"encoding/binary"
	"fmt"

	"github.com/passmgr/passmgr/core/ir"
)

// A region is a run sorted into what a function can hold, and what has to stay
// with the caller because it differs from one layer or slice to the next.
type region struct {
	body *body
	run  []*ir.Op

	before []*ir.Op // constants, reads, and slices of what is made earlier
	inner  []*ir.Op
	after  []*ir.Op // accumulations

	args    []*ir.Value // a constant is here once for each use
	uses    [][]int     // for each argument of each inner op: an index of args, or the complement of one of made
	made    []*ir.Value // the results of inner
	results []int       // indices of made: what is used afterwards, other than views
	edges   []edge

	callee *ir.Func
	passed []int // the indices of args that the callee takes
}

// An edge is a scheduling edge between two of a region's inner ops.
type edge struct {
	from, to int
	kind     ir.EdgeKind
	pass     string
}

func (b *body) newRegion(run []*ir.Op) *region {
	r := &region{body: b, run: run}
	index, position := map[*ir.Value]int{}, map[*ir.Op]int{}
	accumulated := map[*ir.Value]bool{}
	for _, op := range run {
		switch {
		case op.Kind == ir.Accumulate:
			r.after, accumulated[op.Args[0].Base()] = append(r.after, op), true
		case isLeaf(op), (op.Kind == ir.Slice || op.Kind == ir.Reshape) && index[op.Args[0]] >= 0:
			r.before = append(r.before, op)
		default:
			position[op] = len(r.inner)
			r.add(op, index)
		}
	}
	for i, v := range r.made {
		if v.Base() == v && (accumulated[v] || b.lastUse[v.ID] > run[len(run)-1].ID) {
			r.results = append(r.results, i)
		}
	}
	for from, op := range r.inner {
		for _, e := range b.leaving[op.ID] {
			if to, ok := position[e.To]; ok {
				r.edges = append(r.edges, edge{from, to, e.Kind, e.Pass})
			}
		}
	}
	return r
}

func (r *region) add(op *ir.Op, index map[*ir.Value]int) {
	uses := make([]int, len(op.Args))
	for i, v := range op.Args {
		n, known := index[v]
		if !known || isConst(v) {
			n, r.args = len(r.args), append(r.args, v)
			index[v] = n
		}
		uses[i] = n
	}
	for _, v := range op.Results {
		index[v], r.made = ^len(r.made), append(r.made, v)
	}
	r.inner, r.uses = append(r.inner, op), append(r.uses, uses)
}

func isConst(v *ir.Value) bool { return v.Def != nil && v.Def.Kind == ir.Const }

// A numbering gives equal things equal numbers.
type numbering[T comparable] map[T]int

func (n numbering[T]) of(thing T) int {
	if _, known := n[thing]; !known {
		n[thing] = len(n)
	}
	return n[thing]
}

// A step is an op without its arguments, or with kind 0 only a value.
type step struct {
	kind   ir.Kind
	attrs  ir.Attrs
	callee *ir.Func
	result *ir.Type
	place  ir.Place
}

func stepOf(op *ir.Op) step {
	return step{op.Kind, op.Attrs, op.Callee(), op.Result().Type, op.Place()}
}

// signature writes down all that decides what the region computes from its arguments.
func (r *region) signature(steps numbering[step]) string {
	var s []byte
	list := func(numbers ...int) {
		s = binary.AppendVarint(s, int64(len(numbers)))
		for _, n := range numbers {
			s = binary.AppendVarint(s, int64(n))
		}
	}
	list(len(r.args), len(r.inner))
	for _, v := range r.args {
		list(steps.of(step{result: v.Type, place: v.Place}))
	}
	for i, op := range r.inner {
		list(steps.of(stepOf(op)))
		list(r.uses[i]...)
	}
	list(r.results...)
	return string(fmt.Append(s, r.edges))
}
