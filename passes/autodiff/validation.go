package autodiff

import (
	"context"
	"slices"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/ir"
)

// addValidation copies the step, which so far ends in the loss, as the forward
// fragment. That sends the loss of each micro-batch, and changes nothing.
func addValidation(ctx context.Context, m *ir.Module, step *ir.Func, loss *ir.Value) error {
	if m.Fragment(ir.RoleForward) != nil {
		return diag.Option("validation", "the module already has a forward fragment")
	}
	f := m.AddFunc("validate", ir.RoleForward)
	f.Bins = slices.Clone(step.Bins)
	b := ir.NewBuilder(m, f)
	step.Results = []*ir.Value{loss}
	loss, step.Results = b.Inline(step)[0], nil

	running := batchStatistics(f, loss)
	removeOps(f, func(op *ir.Op) bool { return len(op.Results) == 0 })
	follow(b, loss.Def).Store(addLossStream(m, "validation_loss", loss), loss)
	return m.RewriteFunc(ctx, f, func(b *ir.Builder, op *ir.Op) error {
		if v := running[op]; v != nil {
			t := op.Result().Type
			b.Replace(op, b.Cast(b.Reshape(b.Read(v), t.Shape...), t.DType))
		} else if x := beforeDropout(op); x != nil {
			b.Replace(op, x)
		}
		return nil
	})
}

// beforeDropout returns what op hands on when dropout is off, if it is the product
// or the choice in select(mask, x * scale, 0). Each is undone on its own, since
// batchserial may have put a join and a cut between them.
func beforeDropout(op *ir.Op) *ir.Value {
	if node := op.Origin.Node; node == nil || node.Type != "Dropout" && node.Type != "ShapedDropout" {
		return nil
	}
	var x *ir.Value
	switch op.Kind {
	case ir.Mul:
		x = op.Args[0]
	case ir.Select:
		x = op.Args[1]
	}
	if x == nil || !x.Type.DType.IsFloat() || x.Type != op.Result().Type {
		return nil
	}
	return x
}

// batchStatistics returns the ops that compute a statistic of the micro-batch
// for the loss, each with the variable that keeps a running average of it.
func batchStatistics(f *ir.Func, loss *ir.Value) map[*ir.Op]*ir.Var {
	forLoss := make([]bool, f.OpIDs())
	forLoss[loss.Def.ID] = true
	for _, op := range slices.Backward(f.Ops) {
		for _, v := range op.Args {
			forLoss[v.Def.ID] = forLoss[v.Def.ID] || forLoss[op.ID]
		}
	}
	running := map[*ir.Op]*ir.Var{}
	for _, write := range f.Ops {
		if write.Kind != ir.Write || !ir.NoteStatistic.Of(write.Var().Notes) {
			continue
		}
		seen := map[*ir.Op]bool{}
		for todo := slices.Clone(write.Args); len(todo) > 0; todo = todo[1:] {
			op := todo[0].Def
			if seen[op] || todo[0].Type.Len() != write.Var().Type.Len() || len(op.Args) == 0 {
				continue
			}
			if seen[op] = true; forLoss[op.ID] {
				running[op] = write.Var()
			} else {
				todo = append(todo, op.Args...)
			}
		}
	}
	return running
}
