package session_test

import (
	"context"
	"fmt"

	"github.com/passmgr/passmgr/backends/model"
	"github.com/passmgr/passmgr/core/backend"
	"github.com/passmgr/passmgr/core/config"
	"github.com/passmgr/passmgr/core/manager"
	"github.com/passmgr/passmgr/core/pass"
	"github.com/passmgr/passmgr/core/session"
	"github.com/passmgr/passmgr/core/tensor"
	"github.com/passmgr/passmgr/passes/autodiff"
	"github.com/passmgr/passmgr/passes/optimizer"
	"github.com/passmgr/passmgr/passes/programs"
	"github.com/passmgr/passmgr/passes/schedule"
)

const training = `
model {
  path        = "../../testdata/models/mlp/model.onnx"
  micro_batch = 1
}
pass "autodiff" { loss = "mse" }
pass "optimizer" { lr = 0.1 }
`

// This trains a model to give one answer, and stops it learning by changing the rate between runs.
func Example() {
	ctx := context.Background()
	m := manager.Manager{Registry: manager.Registry{
		Passes:   []*pass.Pass{autodiff.Pass, optimizer.Pass, programs.Pass, schedule.Pass},
		Backends: []*backend.Backend{model.Backend},
	}}
	c := must(config.Parse("plugins.hcl", []byte(training), nil))
	compiled := must(m.Compile(ctx, c, nil))
	s := must(session.Open(ctx, compiled.Backend, &backend.Unit{Module: compiled.Module, Target: c.Target}, nil))
	defer s.Close()

	data := session.Batches{ // s.MicroBatches() of each input
		"x":      {tensor.New(tensor.F32, 1, 20)},
		"target": {tensor.Of([]float32{1, 2, 3, 4, 5}, 1, 5)},
	}
	for update := range 5 {
		if update == 3 {
			if err := s.Set(ctx, session.State{"lr": tensor.Scalar(tensor.F32, 0)}); err != nil {
				panic(err)
			}
		}
		fmt.Printf("loss %.2f\n", must(s.Run(ctx, data)).Losses[0])
	}
	fmt.Println("6.bias is", must(s.Weights(ctx))["6.bias"])
	// Output:
	// loss 13.44
	// loss 5.34
	// loss 2.04
	// loss 0.70
	// loss 0.70
	// 6.bias is f32[5]
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
