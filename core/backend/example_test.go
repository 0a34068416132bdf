package backend_test

import (
	"context"
	"fmt"

	"github.com/passmgr/passmgr/core/backend"
	"github.com/passmgr/passmgr/core/backendtest"
	"github.com/passmgr/passmgr/core/eval"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/tensor"
)

type executable struct{ *eval.Machine }

func (e executable) Run(ctx context.Context, entry string, inputs backend.Transfers) (backend.Transfers, error) {
	return e.Machine.Run(ctx, entry, inputs)
}

func (executable) Close() error { return nil }

// This backend leaves all but one op to the reference evaluator. It gets that one wrong, as backendtest finds.
func Example() {
	careless := backend.New(backend.Spec[struct{}]{
		Name: "careless", Doc: "take every number to be positive",
		Load: func(_ context.Context, u *backend.Unit, _ struct{}) (backend.Executable, error) {
			machine := eval.New(u.Module)
			machine.Override = func(op *ir.Op, args []*tensor.Tensor) ([]*tensor.Tensor, error) {
				if op.Kind == ir.Abs {
					return args, nil
				}
				return nil, nil
			}
			return executable{machine}, nil
		},
	})
	for _, name := range []string{"op/neg", "op/abs"} {
		fmt.Println(name, "conforms:", backendtest.Check(context.Background(), careless, nil, name) == nil)
	}
	// Output:
	// op/neg conforms: true
	// op/abs conforms: false
}
