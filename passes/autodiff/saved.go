package autodiff

import (
	"slices"

	"github.com/passmgr/passmgr/core/ir"
)

// saved returns a forward value for use in the backward pass. One that is cheap
// to make from something smaller is made again, so that it need not be kept.
// That is done only within a node, which no pass splits between IPUs.
func (t *tape) saved(v *ir.Value) *ir.Value {
	if again := t.remade[v]; again != nil {
		return again
	}
	op, again := v.Def, v
	switch {
	case op.Kind != ir.Const && op.Origin.Node != t.current.Origin.Node:
	case op.Kind == ir.Read && op.Row() == nil && !t.written[op.Var()]:
		again = t.Read(op.Var())
	case op.Kind == ir.Const, op.Kind == ir.Iota:
		again = t.EmitAs(v.Type, op.Kind, op.Attrs)
		again.Place = v.Place
	case op.Kind == ir.Normalize:
		again = t.Cast(t.standardize(op).y, v.Type.DType)
	case op.Kind == ir.Broadcast, op.Kind == ir.Cast && v.Type.Size() > op.Args[0].Type.Size():
		again = t.EmitAs(v.Type, op.Kind, op.Attrs, t.saved(op.Args[0]))
	case op.Kind == ir.Reshape:
		if base := t.saved(op.Args[0]); base != op.Args[0] {
			again = t.Reshape(base, v.Type.Shape...)
		}
	}
	t.remade[v] = again
	return again
}

// standardized is a normalize op's result, and what it divided by, both in at least f32.
type standardized struct{ y, deviation *ir.Value }

// standardize repeats a normalize op, whose gradient needs the deviation that it does not return.
func (t *tape) standardize(op *ir.Op) standardized {
	if s, ok := t.deviations[op]; ok {
		return s
	}
	x := widen(t.Builder, op.Args[0])
	axes := axesFrom(ir.AttrAxis.Of(op.Attrs), x.Type.Rank())
	centred := t.Sub(x, t.Mean(x, axes...))
	deviation := t.Apply(ir.Sqrt, t.Offset(t.Mean(t.Mul(centred, centred), axes...), ir.AttrEps.Of(op.Attrs)))
	t.deviations[op] = standardized{t.Div(centred, deviation), deviation}
	return t.deviations[op]
}

// protectViews gives the backward pass a copy of any variable that it uses and that the step has changed by then.
func (t *tape) protectViews() {
	f := t.Func
	views, backward, copies := f.Views(), slices.Clone(f.Ops[len(t.forward):]), map[*ir.Op]*ir.Value{}
	for _, op := range backward {
		for i, v := range op.Args {
			if t.written[views[v.ID]] {
				if copies[v.Def] == nil {
					copies[v.Def] = t.Like(v.Def).Copy(v, v.Place)
				}
				op.Args[i] = copies[v.Def]
			}
		}
	}
	f.Ops = f.Ops[:0]
	for _, op := range t.forward {
		if f.Ops = append(f.Ops, op); copies[op] != nil {
			f.Ops = append(f.Ops, copies[op].Def)
		}
	}
	f.Ops = append(f.Ops, backward...)
}
