package ir_test

import (
	"context"
	"fmt"
	"log"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/irtext"
	"github.com/passmgr/passmgr/core/tensor"
)

// A builder infers each op's type, and Rewrite replaces ops as it meets them.
func Example() {
	m := ir.NewModule()
	b := ir.NewBuilder(m, m.AddFunc("step", ir.RoleStep))
	x := b.Load(m.AddInput("x", ir.TypeOf(tensor.F32, 4, 8)))
	w := b.Read(m.AddVar("w", ir.Weight, ir.TypeOf(tensor.F32, 8, 2)))
	y := b.Apply(ir.Relu, b.MatMul(x, w))
	b.Store(m.AddOutput("y", y.Type), y)

	err := m.Rewrite(context.Background(), func(b *ir.Builder, op *ir.Op) error {
		if op.Kind == ir.Relu {
			b.Replace(op, b.Apply(ir.Max, op.Args[0], b.Scalar(op.Args[0], 0)))
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(irtext.Brief(m))
	// Output:
	// var @w weight f32[8,2]
	// stream <x data f32[4,8]
	// stream >y data f32[4,2]
	//
	// func step() step {
	//   %0 f32[4,8] = load <x
	//   %1 f32[8,2] = read @w
	//   %2 f32[4,2] = matmul %0, %1
	//   %3 f32[] = const value=f32[](0)
	//   %4 f32[4,2] = max %2, %3
	//   store >y, %4
	// }
}
