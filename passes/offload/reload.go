package offload

import (
	"cmp"
	"context"
	"slices"

	"github.com/passmgr/passmgr/core/ir"
)

// localize has each loop read or compute again the large tensors that it uses,
// where it can. The rest have to be on the chip whole.
func (d *bander) localize(ctx context.Context) error {
	l := &localizer{bander: d, writes: map[ir.Symbol]int{}, held: map[*ir.Value]holding{}, local: map[remade[*loop]]*ir.Value{}}
	var effects ir.Effects
	err := d.m.RewriteFunc(ctx, d.f, func(b *ir.Builder, op *ir.Op) error {
		args := slices.Clone(op.Args)
		for i, v := range args {
			if in := d.loops[op]; in != nil {
				op.Args[i] = cmp.Or(l.remake(b, v, in), v)
			}
		}
		for _, a := range effects.Of(op) {
			if a.Writes {
				l.writes[a.Symbol]++
			}
		}
		switch v := op.Var(); {
		case op.Row() != nil:
		case op.Kind == ir.Read:
			l.held[op.Result()] = holding{v, l.writes[v], true}
		case op.Kind == ir.Write && !l.held[args[0].Base()].view:
			l.held[args[0].Base()] = holding{v, l.writes[v], false}
		}
		return nil
	})
	d.f.Prune()
	return err
}

type localizer struct {
	*bander
	writes map[ir.Symbol]int // so far
	held   map[*ir.Value]holding
	local  map[remade[*loop]]*ir.Value
}

// A holding says that a variable had a value after so many writes.
type holding struct {
	v      *ir.Var
	writes int
	view   bool // the value is nowhere else
}

// remake returns a value equal to v that the loop can use without an earlier loop's keeping it, or nil.
// What a loop reads is a copy of a band, so it stays good when the loop writes the variable.
func (l *localizer) remake(b *ir.Builder, v *ir.Value, in *loop) (local *ir.Value) {
	key, from := remade[*loop]{v, in}, l.loops[v.Def]
	if local, known := l.local[key]; known {
		return local
	}
	defer func() { l.local[key] = local }()
	h := l.held[v.Base()]
	switch current := h.v != nil && h.writes == l.writes[h.v]; {
	case from == in:
		return v
	case current && v.Type.Len() > 1 && l.reaches(h.v):
		read := b.Read(h.v)
		local = b.Reshape(read, v.Type.Shape...)
		l.loops[read.Def], l.loops[local.Def], l.held[read] = in, in, holding{h.v, h.writes, false}
		return local
	case h.view && !current:
		return nil
	case from == nil || v.Type.Len() == 1:
		return v
	case v.Def.Kind == ir.Read || v.Def.Kind == ir.AllReduce:
		return nil
	}
	args := make([]*ir.Value, len(v.Def.Args))
	for i, arg := range v.Def.Args {
		if args[i] = l.remake(b, arg, in); args[i] == nil {
			return nil
		}
	}
	clone := b.Clone(v.Def, args...)
	l.loops[clone] = in
	return clone.Result()
}
