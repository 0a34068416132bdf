package batchserial

import (
	"slices"

	"github.com/passmgr/passmgr/core/ir"
)

// A sum over the batch, such as a weight's gradient, comes as one term from each
// slice. If only linear ops lie between it and an accumulator, every term goes
// straight there, and the sum is never held.

// findDrains marks the values that lead nowhere but to accumulators, through ops that may be linear.
func (p *plan) findDrains() {
	p.drains = make([]bool, p.f.ValueIDs())
	for _, op := range slices.Backward(p.f.Ops) {
		for _, v := range op.Results {
			users := p.users.Of(v)
			p.drains[v.ID] = len(users) > 0 && !slices.ContainsFunc(users, func(user *ir.Op) bool {
				return user.Kind != ir.Accumulate && !(user.Kind.Is(ir.Pure) && p.drains[user.Result().ID])
			})
		}
	}
}

// followSum slices an op that can take the terms of a sum one at a time.
func (p *plan) followSum(op *ir.Op) {
	isTerm := func(v *ir.Value) bool { return p.made[v.ID].form == partial }
	if !slices.ContainsFunc(op.Args, isTerm) {
		return
	}
	takes, terms := make([]cut, len(op.Args)), 0
	for i, v := range op.Args {
		if isTerm(v) && !moves(v.Def, op, ir.NoteStage, ir.NotePhase) {
			takes[i].form = partial
			terms++
		} else if !p.static[v.ID] {
			return
		}
	}
	if op.Kind == ir.Accumulate {
		if op.Var().Type.DType.IsFloat() && op.Args[0].Type.DType.IsFloat() {
			p.slice(op, takes)
		}
	} else if len(op.Results) == 1 && p.drains[op.Result().ID] && isLinear(op, takes, terms) {
		p.slice(op, takes, cut{form: partial})
	}
}

// isLinear reports whether op is linear in the arguments that it takes as terms.
func isLinear(op *ir.Op, takes []cut, terms int) bool {
	if !op.Result().Type.DType.IsFloat() {
		return false
	}
	only := func(i int) bool { return terms == 1 && takes[i].form == partial && op.Args[i].Type.DType.IsFloat() }
	switch op.Kind {
	case ir.Add, ir.Sub, ir.Concat:
		return terms == len(op.Args)
	case ir.Mul, ir.MatMul:
		return terms == 1
	case ir.Neg, ir.Div, ir.Cast, ir.Reshape, ir.Transpose, ir.Broadcast, ir.Slice, ir.Reverse, ir.DynamicSlice, ir.Gather:
		return only(0)
	case ir.Reduce:
		return ir.AttrCombine.Of(op.Attrs) == ir.CombineSum
	case ir.Pad:
		return only(0) && isZeros(op.Args[1])
	case ir.Scatter:
		return only(2) && addsToZeros(op)
	}
	return false
}

// addsToZeros reports whether op is a scatter that is just the sum of its updates, as a gather's gradient is.
func addsToZeros(op *ir.Op) bool {
	return op.Kind == ir.Scatter && ir.AttrCombine.Of(op.Attrs) == ir.CombineSum && isZeros(op.Args[0])
}

func isZeros(v *ir.Value) bool {
	for v.Def != nil && (v.Def.Kind == ir.Broadcast || v.Def.Kind == ir.Reshape) {
		v = v.Def.Args[0]
	}
	return v.Def != nil && v.Def.Kind == ir.Const && !slices.ContainsFunc(ir.AttrValues.Of(v.Def.Attrs).Bytes, func(b byte) bool { return b != 0 })
}
