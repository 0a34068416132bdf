package batchserial_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/backends/model"
	"github.com/passmgr/passmgr/core/backend"
	"github.com/passmgr/passmgr/core/config"
	"github.com/passmgr/passmgr/core/manager"
	"github.com/passmgr/passmgr/core/pass"
	"github.com/passmgr/passmgr/passes/autodiff"
	"github.com/passmgr/passmgr/passes/batchserial"
	"github.com/passmgr/passmgr/passes/exchange"
	"github.com/passmgr/passmgr/passes/offload"
	"github.com/passmgr/passmgr/passes/optimizer"
	"github.com/passmgr/passmgr/passes/programs"
	"github.com/passmgr/passmgr/passes/schedule"
)

const streamedBERT = `
model {
  path        = "../../testdata/large/bert_base.onnx"
  micro_batch = 64
}
target { io_tiles = 32 }
pass "autodiff" {
  loss   = "cross_entropy"
  target = "target"
}
pass "optimizer" { kind = "adamw" }
pass "offload" {
  tensors = ["weights", "optimizer_state", "activations"]
  phases  = 4
}
pass "batchserial" {
  factor   = %d
  schedule = "overlap_on_compute"
}
pass "exchange" {}
`

// BenchmarkFactor compiles BERT-base for streamed training. If time is linear in the factor, ms/slice does not rise.
func BenchmarkFactor(b *testing.B) {
	driver := manager.Manager{ShapesOnly: true, Registry: manager.Registry{
		Passes:   []*pass.Pass{autodiff.Pass, optimizer.Pass, offload.Pass, batchserial.Pass, exchange.Pass, programs.Pass, schedule.Pass},
		Backends: []*backend.Backend{model.Backend},
	}}
	for factor := 2; factor <= 64; factor *= 2 {
		b.Run(fmt.Sprint(factor), func(b *testing.B) {
			c, err := config.Parse("plugins.hcl", fmt.Appendf(nil, streamedBERT, factor), nil)
			require.NoError(b, err)
			for b.Loop() {
				_, err := driver.Compile(b.Context(), c, nil)
				require.NoError(b, err)
			}
			b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N*factor), "ms/slice")
		})
	}
}
