package offload

import (
	"context"

	"github.com/passmgr/passmgr/core/ir"
)

// moveVariables makes the chosen variables remote, and their reads and writes transfers.
func (x *offloader) moveVariables(ctx context.Context) error {
	for v := range x.remote {
		v.Remote = true
	}
	return x.m.Rewrite(ctx, func(b *ir.Builder, op *ir.Op) error {
		v := op.Var()
		if v == nil || !v.Remote {
			return nil
		}
		switch op.Kind {
		case ir.Read:
			b.Replace(op, b.LoadRow(v, op.Row()))
		case ir.Write:
			b.StoreRow(v, op.Args[0], op.Row())
			b.Replace(op)
		case ir.Accumulate:
			b.Store(v, b.Add(b.Load(v), b.Cast(op.Args[0], v.Type.DType)))
			b.Replace(op)
		}
		return nil
	})
}
