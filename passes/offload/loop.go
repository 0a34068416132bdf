package offload

import (
	"context"
	"slices"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/tensor"
)

// buildLoops gives the state its rows, and replaces the ops of each loop by a repeat.
func (d *bander) buildLoops(ctx context.Context) error {
	for v := range d.state {
		bands := d.bands(v.Type)
		ir.NoteBanded.Set(&v.Notes, v.Type.Shape)
		v.Type = v.Type.WithShape(bands, v.Type.Len()/bands)
	}
	for _, l := range d.loops {
		l.ops = nil
	}
	for _, op := range d.f.Ops {
		if l := d.loops[op]; l != nil {
			l.ops = append(l.ops, op)
		}
	}
	users := d.f.Users()
	return d.m.RewriteFunc(ctx, d.f, func(b *ir.Builder, op *ir.Op) error {
		switch l, v := d.loops[op], op.Var(); {
		case l != nil:
			if b.Replace(op); op == l.ops[len(l.ops)-1] {
				d.build(b, l, users)
			}
		case d.state[v] && op.Kind == ir.Read:
			b.Replace(op, b.Reshape(b.Read(v), op.Result().Type.Shape...))
		}
		return nil
	})
}

// build appends the repeat. Its trips carry the band's number, and what is needed
// afterwards: totals, and whole tensors that are filled in a band at a time.
func (d *bander) build(b *ir.Builder, l *loop, users ir.Users) {
	var kept []*ir.Value
	args := []*ir.Value{b.Const(tensor.Scalar(tensor.U32, 0))}
	for _, op := range l.ops {
		for _, v := range op.Results {
			if !slices.ContainsFunc(users.Of(v), func(user *ir.Op) bool { return d.loops[user] != l }) {
				continue
			}
			kept, args = append(kept, v), append(args, b.Full(v.Type, 0))
		}
	}
	t := &trip{
		Builder: ir.NewBuilder(d.m, d.m.AddFunc(d.f.Name+".band", ir.RoleNone)),
		state:   d.state, bands: l.bands, values: map[*ir.Value]*ir.Value{},
	}
	for _, v := range args {
		t.Func.AddParam(v.Type, v.Place)
	}
	t.band = t.Func.Params[0]
	for _, op := range l.ops {
		t.emit(op)
	}
	results := []*ir.Value{t.Offset(t.band, 1)}
	for i, v := range kept {
		if t.Like(v.Def); isTotal(v.Def) {
			results = append(results, t.Add(t.Func.Params[1+i], t.values[v]))
		} else {
			results = append(results, t.insert(t.Func.Params[1+i], t.values[v]))
		}
	}
	t.Return(results...)
	for i, v := range b.Repeat(l.bands, t.Func, append(args, t.given...)...)[1:] {
		b.ReplaceUses(kept[i], v)
	}
}

// A trip builds the body of a loop, in which every band is flat.
type trip struct {
	*ir.Builder
	state  map[*ir.Var]bool
	bands  int
	band   *ir.Value               // its number
	values map[*ir.Value]*ir.Value // the band of each whole value
	given  []*ir.Value             // the arguments that are the same on every trip
}

func (t *trip) emit(op *ir.Op) {
	t.Like(op)
	args := make([]*ir.Value, len(op.Args))
	for i, v := range op.Args {
		args[i] = t.of(v)
	}
	var band *ir.Value
	switch v := op.Var(); {
	case op.Kind == ir.Write && t.state[v]:
		t.WriteRow(v, args[0], t.band)
		return
	case op.Kind == ir.Write:
		t.Write(v, t.insert(t.Read(v), args[0]))
		return
	case op.Kind == ir.Read && t.state[v]:
		band = t.ReadRow(v, t.band)
	case op.Kind == ir.Read:
		band = t.cut(t.Read(v))
	case op.Kind == ir.Reshape:
		band = args[0]
	case isTotal(op):
		band = t.Reshape(t.Sum(args[0], 0))
	default:
		whole := op.Result().Type
		band = t.EmitAs(whole.WithShape(whole.Len()/t.bands), op.Kind, op.Attrs, args...)
	}
	t.values[op.Result()] = band
}

// of returns the band of v, or v as a scalar if it is one.
func (t *trip) of(v *ir.Value) *ir.Value {
	if t.values[v] == nil {
		param := t.Func.AddParam(v.Type, v.Place)
		if t.given = append(t.given, v); v.Type.Len() == 1 {
			t.values[v] = t.Reshape(param)
		} else {
			t.values[v] = t.cut(param)
		}
	}
	return t.values[v]
}

func (t *trip) cut(whole *ir.Value) *ir.Value {
	n := whole.Type.Len() / t.bands
	return t.Reshape(t.DynamicSlice(t.Reshape(whole, t.bands, n), t.band, 0, 1), n)
}

func (t *trip) insert(whole, band *ir.Value) *ir.Value {
	n := band.Type.Len()
	return t.Reshape(t.DynamicUpdate(t.Reshape(whole, t.bands, n), t.Reshape(band, 1, n), t.band, 0), whole.Type.Shape...)
}
