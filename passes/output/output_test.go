package output_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/backends/model"
	"github.com/passmgr/passmgr/core/backend"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/irtext"
	"github.com/passmgr/passmgr/core/option"
	"github.com/passmgr/passmgr/core/pass"
	"github.com/passmgr/passmgr/core/passtest"
	"github.com/passmgr/passmgr/core/session"
	"github.com/passmgr/passmgr/core/target"
	"github.com/passmgr/passmgr/core/tensor"
	"github.com/passmgr/passmgr/passes/output"
	"github.com/passmgr/passmgr/passes/programs"
)

func TestGolden(t *testing.T) { passtest.Run(t, output.Pass, "testdata/*.txtar") }

// counting counts its forward passes and its updates, and has a 2×50 activation.
const counting = `batch micro=2 accumulation=4 steps=%d replicas=%d per_call=1
var @passes weight f32[]
var @updates weight f32[]
stream <x data f32[2,50]

func step() step {
  %%x f32[2,50] = load <x
  %%activation f32[2,50] = relu %%x
  %%one f32[] = const value=f32[](1)
  accumulate @passes, %%one
}

func update() update {
  %%one f32[] = const value=f32[](1)
  accumulate @updates, %%one
}
`

// keptOf runs counting twice on micro-batches whose values are their own
// numbers, and returns the number in each tensor that the second run keeps.
func keptOf(t *testing.T, steps, replicas int, options option.Values) ([]float64, *session.Session) {
	m, err := irtext.Parse("counting.ir", fmt.Appendf(nil, counting, steps, replicas))
	require.NoError(t, err)
	u := &pass.Unit{Module: m, Target: target.Default()}
	u.Target.Replicas = replicas
	require.NoError(t, output.Pass.Run(t.Context(), u, options))
	require.NoError(t, programs.Pass.Run(t.Context(), u, nil))
	s, err := session.Open(t.Context(), model.Backend, &backend.Unit{Module: m, Target: u.Target}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { s.Close() })

	inputs := session.Batches{}
	for i := range s.MicroBatches() {
		x := tensor.New(tensor.F32, 2, 50)
		x.SetFloat(99, float64(i))
		inputs["x"] = append(inputs["x"], x)
	}
	var kept []float64
	for range 2 {
		result, err := s.RunEntry(t.Context(), ir.EntryMain, inputs)
		require.NoError(t, err)
		kept = nil
		for _, activation := range result.Outputs["activation"] {
			require.Equal(t, []int{2, 50}, activation.Shape)
			kept = append(kept, activation.Float(99))
		}
	}
	return kept, s
}

// L-ex1: with 7 batches of 4 micro-batches, "all" gives 7 × 4 activations and
// "final" one, from a run of 28 forward passes and 7 updates.
func TestSevenBatchesOfFour(t *testing.T) {
	all, s := keptOf(t, 7, 1, option.Values{"all": []string{"activation"}})
	require.Len(t, all, 7*4)
	for i, number := range all {
		assert.Equal(t, float64(i), number)
	}
	counts, err := s.Weights(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 2*28.0, counts["passes"].Float(0))
	assert.Equal(t, 2*7.0, counts["updates"].Float(0))

	final, _ := keptOf(t, 7, 1, option.Values{"final": []string{"activation"}})
	assert.Equal(t, []float64{27}, final)
}

func TestReplicasEachKeepTheirOwn(t *testing.T) {
	final, _ := keptOf(t, 2, 2, option.Values{"final": []string{"activation"}})
	assert.Equal(t, []float64{14, 15}, final)
	sum, _ := keptOf(t, 2, 2, option.Values{"sum": []string{"activation"}})
	assert.Equal(t, []float64{0 + 2 + 4 + 6 + 8 + 10 + 12 + 14, 1 + 3 + 5 + 7 + 9 + 11 + 13 + 15}, sum)
	every, _ := keptOf(t, 4, 2, option.Values{"every": map[string]int{"activation": 2}})
	assert.Equal(t, []float64{8, 9, 10, 11, 12, 13, 14, 15, 24, 25, 26, 27, 28, 29, 30, 31}, every)
}
