package session_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/backends/model"
	"github.com/passmgr/passmgr/core/backend"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/irtext"
	"github.com/passmgr/passmgr/core/option"
	"github.com/passmgr/passmgr/core/pass"
	"github.com/passmgr/passmgr/core/session"
	"github.com/passmgr/passmgr/core/target"
	"github.com/passmgr/passmgr/core/tensor"
	"github.com/passmgr/passmgr/passes/autodiff"
	"github.com/passmgr/passmgr/passes/optimizer"
	"github.com/passmgr/passmgr/passes/output"
	"github.com/passmgr/passmgr/passes/partition"
	"github.com/passmgr/passmgr/passes/pipeline"
	"github.com/passmgr/passmgr/passes/programs"
	"github.com/passmgr/passmgr/passes/schedule"
)

// PopART's example L-ex1: one run of 7 batches, each of 4 micro-batches, makes
// 28 forward passes and 7 updates. A 2×50 activation kept as "all" comes back
// from each of the 28, and kept as "final" from the last alone.
func TestOneRunOfSevenBatchesOfFour(t *testing.T) {
	const shifted = `
batch micro=2 accumulation=1 steps=7 replicas=1
var @w weight f32[2,50]
stream <x data f32[2,50]
stream >y data f32[2,50]

func step() step {
  %x f32[2,50] = load <x
  %w f32[2,50] = read @w
  %y f32[2,50] = add %x, %w
  store >y, %y
}`
	for keep, first := range map[string]int{"all": 0, "final": 27} {
		m, err := irtext.Parse("test.ir", []byte(shifted))
		require.NoError(t, err)
		u := &pass.Unit{Module: m, Target: target.Default()}
		require.NoError(t, output.Pass.Run(t.Context(), u, option.Values{keep: "y"}))
		require.NoError(t, autodiff.Pass.Run(t.Context(), u, option.Values{"loss": "mse", "prediction": "y"}))
		require.NoError(t, optimizer.Pass.Run(t.Context(), u, option.Values{"lr": 25, "accumulation": 4}))
		require.NoError(t, programs.Pass.Run(t.Context(), u, nil))
		s, err := session.Open(t.Context(), model.Backend, &backend.Unit{Module: u.Module, Target: u.Target}, nil)
		require.NoError(t, err)
		defer s.Close()

		// Micro-batch i is all i and its target i+1, so at this rate each update takes w halfway to 1.
		filled := func(x int) *tensor.Tensor { return tensor.Of(slices.Repeat([]float32{float32(x)}, 100), 2, 50) }
		w := func(updates int) float64 { return 1 - math.Pow(0.5, float64(updates)) }
		data := session.Batches{}
		for i := range s.MicroBatches() {
			data["x"], data["target"] = append(data["x"], filled(i)), append(data["target"], filled(i+1))
		}
		result := run(t, s, data)
		assert.Len(t, result.Losses, 7)
		assert.InDelta(t, w(7), state(t, s)["w"].Float(0), 1e-5)
		require.Len(t, result.Outputs["y"], 28-first)
		for i, y := range result.Outputs["y"] {
			assert.Equal(t, []int{2, 50}, y.Shape)
			assert.InDelta(t, float64(first+i)+w((first+i)/4), y.Float(99), 1e-5, keep)
		}
	}
}

// Each IPU's inner counter spans one batch, from the pipeline's fill to its update.
func TestCycleCountersUnderAPipeline(t *testing.T) {
	const twoLayers = `
batch micro=8 accumulation=1 steps=3 replicas=1
var @v weight f32[64,64]
var @w weight f32[64,64]
stream <x data f32[8,64]
stream >y data f32[8,64]

func step() step {
  %x f32[8,64] = load <x
  %v f32[64,64] = read @v
  %h f32[8,64] = matmul %x, %v
  %w f32[64,64] = read @w
  %y f32[8,64] = matmul %h, %w
  store >y, %y
}`
	m, err := irtext.Parse("test.ir", []byte(twoLayers))
	require.NoError(t, err)
	u := &pass.Unit{Module: m, Target: target.Default()}
	u.Target.IPUs = 2
	require.NoError(t, autodiff.Pass.Run(t.Context(), u, option.Values{"loss": "mse", "prediction": "y"}))
	require.NoError(t, optimizer.Pass.Run(t.Context(), u, option.Values{"lr": 0.1, "accumulation": 6}))
	require.NoError(t, partition.Pass.Run(t.Context(), u, nil))
	require.NoError(t, pipeline.Pass.Run(t.Context(), u, nil))
	require.NoError(t, programs.Pass.Run(t.Context(), u, option.Values{"cycles": []string{"outer", "inner"}}))
	require.NoError(t, schedule.Pass.Run(t.Context(), u, nil))
	s, err := session.Open(t.Context(), model.Backend, &backend.Unit{Module: u.Module, Target: u.Target}, nil)
	require.NoError(t, err)
	defer s.Close()

	zeros := slices.Repeat([]*tensor.Tensor{tensor.New(tensor.F32, 8, 64)}, s.MicroBatches())
	run(t, s, session.Batches{"x": zeros, "target": zeros})
	cycles, err := s.Cycles(t.Context())
	require.NoError(t, err)
	assert.InEpsilon(t, target.NewTimeline(u.Module, u.Target).Estimate(u.Module.Entry(ir.EntryMain)).Cycles, cycles["outer"], 0.01)
	assert.InEpsilon(t, cycles["outer"], 3*cycles["inner_ipu_0"], 0.05)
	assert.InEpsilon(t, cycles["outer"], 3*cycles["inner_ipu_1"], 0.2) // it may wait for IPU 0 outside its own span
}
