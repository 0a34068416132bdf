package pass_test

import (
	"context"
	"fmt"
	"log"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/irtext"
	"github.com/passmgr/passmgr/core/match"
	"github.com/passmgr/passmgr/core/option"
	"github.com/passmgr/passmgr/core/pass"
	"github.com/passmgr/passmgr/core/tensor"
)

// show runs a pass on text IR, and prints what comes of it.
func show(p *pass.Pass, options option.Values, text string) {
	m, err := irtext.Parse("example.ir", []byte(text))
	if err != nil {
		log.Fatal(err)
	}
	u := &pass.Unit{Module: m}
	if err := p.Run(context.Background(), u, options); err != nil {
		fmt.Println(err)
	} else if err := u.Module.Verify(); err != nil {
		log.Fatal(err)
	} else {
		fmt.Print(irtext.Brief(u.Module))
	}
}

// A pass with an option, which marks what it builds with a note of its own.
func Example() {
	type options struct {
		Parts int `opt:"parts" min:"1" doc:"how many runs of rows to cut a softmax into"`
	}
	const part ir.Key[int] = "splitrows.part"
	splitRows := pass.New(pass.Spec[options]{
		Name: "splitrows", Doc: "compute a softmax a few rows at a time", Defaults: options{Parts: 2},
		Run: func(ctx context.Context, u *pass.Unit, o options) error {
			return u.Module.Rewrite(ctx, func(b *ir.Builder, op *ir.Op) error {
				axis := ir.AttrAxis.Of(op.Attrs)
				if op.Kind != ir.Softmax || axis == 0 {
					return nil
				}
				x, rows := op.Args[0], op.Args[0].Type.Dim(0)
				if rows%o.Parts != 0 {
					return diag.Option("parts", "%d does not divide %d rows", o.Parts, rows).About(op)
				}
				parts, each := make([]*ir.Value, o.Parts), rows/o.Parts
				for i := range parts {
					parts[i] = b.Softmax(b.Slice(x, 0, i*each, (i+1)*each), axis)
					part.Set(&parts[i].Def.Notes, i)
				}
				b.Replace(op, b.Concat(0, parts...))
				return nil
			})
		},
	})
	const text = `func main(%x f32[4,3]) {
		%y f32[4,3] = softmax %x axis=1
		return %y
	}`
	show(splitRows, nil, text)
	show(splitRows, option.Values{"parts": 3}, text)
	// Output:
	// func main(%x f32[4,3]) {
	//   %0 f32[2,3] = slice %x axis=0 lo=0 hi=2
	//   %1 f32[2,3] = softmax %0 axis=1 {splitrows.part=0}
	//   %2 f32[2,3] = slice %x axis=0 lo=2 hi=4
	//   %3 f32[2,3] = softmax %2 axis=1 {splitrows.part=1}
	//   %y f32[4,3] = concat %1, %3 axis=0
	//   return %y
	// }
	// parts: 3 does not divide 4 rows
	//   about: softmax "y" f32[4,3]
}

// A pass reads a constant's values only if it needs them, and stores a new tensor in a new variable.
func Example_constants() {
	fold := pass.New(pass.Spec[struct{}]{
		Name: "foldneg", Doc: "negate constants ahead of time",
		Run: func(ctx context.Context, u *pass.Unit, _ struct{}) error {
			name := u.Module.VarNamer()
			defer u.Module.Prune()
			return u.Module.Rewrite(ctx, func(b *ir.Builder, op *ir.Op) error {
				var old *ir.Var
				if op.Kind != ir.Neg || !match.Var(&old).Matches(op.Args[0]) ||
					old.Class != ir.Constant || old.Type.DType != tensor.F32 || old.Init == nil || old.Whole != nil {
					return nil
				}
				values, err := old.Init.Load()
				if err != nil {
					return err
				}
				negated := tensor.New(tensor.F32, old.Type.Shape...)
				for i := range negated.Len() {
					negated.SetFloat(i, -values.Float(i))
				}
				v := u.Module.AddVar(name(old.Name+".negated"), ir.Constant, old.Type)
				v.Place, v.Init = old.Place, negated.Data()
				b.Replace(op, b.Read(v))
				return nil
			})
		},
	})
	show(fold, nil, `var @c constant f32[2] init f32[2](1, -2)
	func main() {
		%c f32[2] = read @c
		%y f32[2] = neg %c
		return %y
	}`)
	// Output:
	// var @c.negated constant f32[2] init f32[2](-1, 2)
	//
	// func main() {
	//   %y f32[2] = read @c.negated
	//   return %y
	// }
}

// A custom op is a name and an expansion. A backend that does not know the name gets the expansion.
func Example_customOp() {
	fuse := pass.New(pass.Spec[struct{}]{
		Name: "fuseswish", Doc: "make one op of x * sigmoid(x)",
		Run: func(ctx context.Context, u *pass.Unit, _ struct{}) error {
			var x *ir.Value
			_, err := match.Rewrite(ctx, u.Module, match.Rule{
				Find: match.Op(ir.Mul, match.Value(&x), match.Op(ir.Sigmoid, match.Value(&x))),
				Build: func(b *ir.Builder, _ *ir.Value) *ir.Value {
					expansion := u.Module.AddFunc("swish", ir.RoleNone)
					e, arg := ir.NewBuilder(u.Module, expansion), expansion.AddParam(x.Type, x.Place)
					e.Return(e.Mul(arg, e.Apply(ir.Sigmoid, arg)))
					return b.Custom("swish", expansion, x)[0]
				},
			})
			return err
		},
	})
	show(fuse, nil, `func main(%x f32[2]) {
		%gate f32[2] = sigmoid %x
		%y f32[2] = mul %gate, %x
		return %y
	}`)
	// Output:
	// func main(%x f32[2]) {
	//   %y f32[2] = custom &swish, %x name="swish"
	//   return %y
	// }
	//
	// func swish(%0 f32[2]) {
	//   %1 f32[2] = sigmoid %0
	//   %2 f32[2] = mul %0, %1
	//   return %2
	// }
}
