package ir

import (
	"context"
	"fmt"
	"slices"
)

// rewrite is the state of one walk over a function.
type rewrite struct {
	op      *Op // being visited
	settled bool
	values  []*Value // what stands in for each old value, if anything
}

// Rewrite calls [Module.RewriteFunc] on each function that the module has now.
func (m *Module) Rewrite(ctx context.Context, visit func(b *Builder, op *Op) error) error {
	for _, f := range slices.Clone(m.Funcs) {
		if err := m.RewriteFunc(ctx, f, visit); err != nil {
			return err
		}
	}
	return nil
}

// RewriteFunc visits f's ops in order, with a builder that is [Builder.Like]
// each. What visit builds goes ahead of the op, which stays unless visit calls
// [Builder.Replace]; to build behind it, call [Builder.Retain] first. An op's
// arguments already reflect earlier replacements. After an error, f is unusable.
func (m *Module) RewriteFunc(ctx context.Context, f *Func, visit func(b *Builder, op *Op) error) (err error) {
	r := &rewrite{values: make([]*Value, f.valueIDs)}
	b := &Builder{Module: m, Func: f, rewrite: r}
	old, heirs := f.Ops, map[*Op]*Op{}
	f.Ops = make([]*Op, 0, len(old))
	if refused := Try(func() {
		for i := 0; i < len(old) && err == nil; i++ {
			if i%1024 == 0 && ctx.Err() != nil {
				err = ctx.Err()
				return
			}
			op, before := old[i], len(f.Ops)
			r.op, r.settled = op, false
			r.substitute(op.Args)
			if err = visit(b.Like(op), op); !r.settled {
				b.Retain(op)
			}
			if built := f.Ops[before:]; len(f.Edges) > 0 && !slices.Contains(built, op) {
				if heirs[op] = nil; len(built) > 0 {
					heirs[op] = built[len(built)-1]
				}
			}
		}
	}); refused != nil {
		return fmt.Errorf("rewriting %v: %w", r.op, refused)
	}
	r.substitute(f.Results)
	f.moveEdges(heirs)
	return err
}

func (r *rewrite) substitute(values []*Value) {
	for i, v := range values {
		if v.ID < len(r.values) && r.values[v.ID] != nil {
			values[i] = r.values[v.ID]
		}
	}
}

// moveEdges gives the edges of each op that is gone to its heir, or drops them if that is nil.
func (f *Func) moveEdges(heirs map[*Op]*Op) {
	kept := f.Edges[:0]
	for _, e := range f.Edges {
		for _, end := range []**Op{&e.From, &e.To} {
			if heir, gone := heirs[*end]; gone {
				if *end = heir; e.Kind == Link {
					e.Kind = Tie // the heir's own operands may have to come between
				}
			}
		}
		if e.From != nil && e.To != nil {
			kept = append(kept, e)
		}
	}
	f.Edges = kept
}

func (b *Builder) settle(op *Op) {
	if b.rewrite == nil || b.rewrite.op != op || b.rewrite.settled {
		fail("only the op that Rewrite is visiting can be retained or replaced, and only once")
	}
	b.rewrite.settled = true
}

// Retain puts the op being visited in the function now, so that ops built next follow it.
func (b *Builder) Retain(op *Op) {
	b.settle(op)
	b.Func.Ops = append(b.Func.Ops, op)
}

// Replace drops the op being visited, and makes later ops use values for its
// results; with no values, none may use them. Its scheduling edges move to the
// last op built for it.
func (b *Builder) Replace(op *Op, values ...*Value) {
	b.settle(op)
	if len(values) != 0 && len(values) != len(op.Results) {
		fail("%d values cannot replace %d results", len(values), len(op.Results))
	}
	for i, v := range values {
		expectType("the replacement", v, op.Results[i].Type)
		b.ReplaceUses(op.Results[i], v)
	}
}

// ReplaceUses makes the ops that Rewrite has yet to visit use v for old, whose
// type may differ. If v has no name it takes old's.
func (b *Builder) ReplaceUses(old, v *Value) {
	if b.rewrite == nil || old.ID >= len(b.rewrite.values) {
		fail("only values that were there when Rewrite began can be replaced")
	}
	if b.rewrite.values[old.ID] = v; v.Name == "" {
		v.Name = old.Name
	}
}
