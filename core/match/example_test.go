package match_test

import (
	"context"
	"fmt"
	"log"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/irtext"
	"github.com/passmgr/passmgr/core/match"
)

func ExampleRewrite() {
	m, err := irtext.Parse("example.ir", []byte(`
func main(%x f32[2,3]) {
  %0 f32[2,3] = softmax %x axis=1
  %1 f32[2,3] = log %0
  return %1
}`))
	if err != nil {
		log.Fatal(err)
	}
	var x, softmax *ir.Value
	replaced, err := match.Rewrite(context.Background(), m, match.Rule{
		Find: match.Op(ir.Log, match.Op(ir.Softmax, match.Value(&x)).As(&softmax)),
		Build: func(b *ir.Builder, _ *ir.Value) *ir.Value {
			return b.LogSoftmax(x, ir.AttrAxis.Of(softmax.Def.Attrs))
		},
	})
	fmt.Println(replaced, err)
	fmt.Print(irtext.Brief(m))
	// Output:
	// 1 <nil>
	// func main(%x f32[2,3]) {
	//   %0 f32[2,3] = log_softmax %x axis=1
	//   return %0
	// }
}
