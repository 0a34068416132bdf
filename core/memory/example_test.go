package memory_test

import (
	"fmt"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/memory"
	"github.com/passmgr/passmgr/core/target"
	"github.com/passmgr/passmgr/core/tensor"
)

// A pass asks what is live at each op. Here x takes 1,024 bytes, its product
// with itself 65,536, and exp is computed in place.
func ExampleAnalyze() {
	m := ir.NewModule()
	b := ir.NewBuilder(m, m.AddFunc("step", ir.RoleStep))
	x := b.Load(m.AddInput("x", ir.TypeOf(tensor.F32, 128, 2)))
	b.Keep(b.Apply(ir.Exp, b.MatMulT(x, x, false, true)))

	live := memory.Analyze(m, target.Default())
	for i, bytes := range live.Bytes(b.Func, ir.Place{}) {
		fmt.Println(b.Func.Ops[i].Kind, bytes)
	}
	fmt.Println("fits:", live.Fits())
	// Output:
	// load 1024
	// matmul 66560
	// exp 65536
	// keep 65536
	// fits: true
}
