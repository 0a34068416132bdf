package offload

import (
	"context"
	"slices"

	"github.com/passmgr/passmgr/core/ir"
)

// A value floats if it is cheaper to make again wherever it is used than to keep:
// a constant, a variable that the function does not change, or a rearrangement of those.

// findFloating returns, by op id, whether an op's result floats. Reads count only if reads is set.
func findFloating(f *ir.Func, reads bool) []bool {
	written := map[ir.Symbol]bool{}
	for _, a := range new(ir.Effects).OfFunc(f) {
		written[a.Symbol] = a.Writes
	}
	floating := make([]bool, f.OpIDs())
	for _, op := range f.Ops {
		cheap := op.Kind.Is(ir.Movement) || op.Kind == ir.Cast || op.Kind == ir.Const || op.Kind == ir.Iota ||
			reads && op.Kind == ir.Read && !written[op.Var()]
		floating[op.ID] = cheap && !slices.ContainsFunc(op.Args, func(v *ir.Value) bool { return !floating[v.Def.ID] })
	}
	return floating
}

// A remaker makes floating values again, once for each key.
type remaker[K comparable] map[remade[K]]*ir.Value

type remade[K comparable] struct {
	value *ir.Value
	key   K
}

// remake returns v for the key, and has adjust finish each op that it adds.
func (r remaker[K]) remake(b *ir.Builder, v *ir.Value, key K, adjust func(*ir.Op)) *ir.Value {
	at := remade[K]{v, key}
	if r[at] == nil {
		args := make([]*ir.Value, len(v.Def.Args))
		for i, arg := range v.Def.Args {
			args[i] = r.remake(b, arg, key, adjust)
		}
		r[at] = b.Clone(v.Def, args...).Result()
		adjust(r[at].Def)
	}
	return r[at]
}

// A visit is the ops that share one load of a weight: a phase, or else one node's work in one direction on one slice.
type visit struct {
	unit
	phase, stage, slice int
	backward            bool
}

func (x *offloader) visitOf(op *ir.Op) visit {
	if phase, ok := ir.NotePhase.Get(op.Notes); ok && x.phased {
		return visit{phase: phase}
	}
	return visit{unit: unitOf(op), stage: ir.NoteStage.Of(op.Notes), slice: ir.NoteSlice.Or(op.Notes, -1), backward: ir.NoteBackward.Of(op.Notes)}
}

// localize gives each visit its own reads of the variables that are to go, and
// each new phase its own floating values, so that none is held in between.
func (x *offloader) localize(ctx context.Context) error {
	for _, f := range x.steps {
		floating, local := findFloating(f, true), make([]bool, f.OpIDs())
		for _, op := range f.Ops {
			local[op.ID] = floating[op.ID] && (x.Phases > 0 || x.remote[op.Var()].remote ||
				slices.ContainsFunc(op.Args, func(v *ir.Value) bool { return local[v.Def.ID] }))
		}
		if !slices.Contains(local, true) {
			continue
		}
		r := remaker[visit]{}
		err := x.m.RewriteFunc(ctx, f, func(b *ir.Builder, op *ir.Op) error {
			for i, v := range op.Args {
				if local[v.Def.ID] && !floating[op.ID] {
					op.Args[i] = r.remake(b, v, x.visitOf(op), func(clone *ir.Op) { clone.Notes = serving(op, !x.phased) })
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		f.Prune()
	}
	return nil
}

// serving returns the notes for an op that works for user: all of user's but what the model asked for user alone.
func serving(user *ir.Op, sameSlice bool) ir.Attrs {
	notes := user.Notes
	ir.NotePriority.Delete(&notes)
	ir.NoteWantLocation.Delete(&notes)
	if !sameSlice {
		ir.NoteSlice.Delete(&notes)
	}
	return notes
}
