package session_test

import (
	"context"
	"fmt"
	"math"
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
	"github.com/passmgr/passmgr/passes/programs"
)

func build(t *testing.T, text string, options option.Values) *backend.Unit {
	t.Helper()
	m, err := irtext.Parse("test.ir", []byte(text))
	require.NoError(t, err)
	u := &pass.Unit{Module: m, Target: target.Default()}
	u.Target.Replicas = m.Batch.Replicas
	require.NoError(t, programs.Pass.Run(t.Context(), u, options))
	return &backend.Unit{Module: m, Target: u.Target}
}

func open(t *testing.T, text string, options option.Values) *session.Session {
	t.Helper()
	s, err := session.Open(t.Context(), model.Backend, build(t, text, options), nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func run(t *testing.T, s *session.Session, inputs session.Batches) *session.Result {
	t.Helper()
	result, err := s.Run(t.Context(), inputs)
	require.NoError(t, err)
	return result
}

func state(t *testing.T, s *session.Session) session.State {
	t.Helper()
	state, err := s.State(t.Context())
	require.NoError(t, err)
	return state
}

func floats(values ...float32) *tensor.Tensor { return tensor.Of(values) }

// drift adds rate to a and to b in each run.
const drift = `
var @a weight f32[1] init f32[1](10)
var @b weight f32[1] init f32[1](20)
var @rate setting f32[1] init f32[1](1)
var @table constant f32[1] init f32[1](5)
var @seed seed u32[2]
stream >seen data f32[1]
entry peek &peek

func step() step {
  %rate f32[1] = read @rate
  accumulate @a, %rate
  accumulate @b, %rate
}

func peek() {
  %table f32[1] = read @table
  store >seen, %table
}
`

func TestSetLeavesTheRestAsRunningLeftIt(t *testing.T) {
	for _, options := range []option.Values{nil, {"updatable": []string{"a", "table"}}} {
		s := open(t, drift, options)
		run(t, s, nil)
		require.NoError(t, s.Set(t.Context(), session.State{"a": floats(0), "table": floats(6)}))
		run(t, s, nil)
		require.NoError(t, s.Set(t.Context(), session.State{"rate": tensor.Scalar(tensor.F64, 100)}))
		run(t, s, nil)
		got := state(t, s)
		assert.Equal(t, 101.0, got["a"].Float(0))
		assert.Equal(t, 122.0, got["b"].Float(0))

		peeked, err := s.RunEntry(t.Context(), "peek", nil)
		require.NoError(t, err)
		assert.Equal(t, 6.0, peeked.Outputs["seen"][0].Float(0))
		assert.Equal(t, 3, s.Updates)
	}
}

func TestStateCarriesOverToAnotherSession(t *testing.T) {
	first, second := open(t, drift, nil), open(t, drift, nil)
	require.NoError(t, first.SetSeed(t.Context(), 7<<32|9))
	run(t, first, nil)
	require.NoError(t, second.Set(t.Context(), state(t, first)))
	run(t, second, nil)
	got := state(t, second)
	assert.Equal(t, 12.0, got["a"].Float(0))
	assert.Equal(t, []int{9, 7}, got["seed"].Ints())
}

func TestAMasterCopyFollowsItsWeight(t *testing.T) {
	s := open(t, `
var @w weight f16[1] init f32[1](1)
var @master optimizer_state f32[1] init f32[1](1) {master=true owner="w"}
func step() step {
  %small f32[1] = const value=f32[1](0.0001220703125)
  accumulate @master, %small
  %master f32[1] = read @master
  %w f16[1] = cast %master
  write @w, %w
}`, nil)
	run(t, s, nil)
	require.NoError(t, s.Set(t.Context(), session.State{"w": floats(2)}))
	run(t, s, nil)
	weights, err := s.Weights(t.Context())
	require.NoError(t, err)
	assert.Equal(t, session.State{"w": floats(2 + 1.0/8192)}, weights)
}

func TestShardsAreCutAndJoined(t *testing.T) {
	s := open(t, `batch micro=1 accumulation=1 steps=1 replicas=2 per_call=1
var @m optimizer_state f32[2] whole f32[3] init f32[3](1,2,3)
stream <x data f32[2]
func step() step {
  %x f32[2] = load <x
  accumulate @m, %x
}`, nil)
	run(t, s, session.Batches{"x": {floats(10, 20), floats(30, 40)}})
	assert.Equal(t, []float64{11, 22, 33}, state(t, s)["m"].Floats())
}

func TestBandsAreCutAndJoined(t *testing.T) {
	s := open(t, `var @m optimizer_state f32[2,3] remote init f32[3,2](1,2,3,4,5,6) {banded=[3,2]}
stream <x data f32[3]
func step() step {
  %x f32[3] = load <x
  %row u32[] = const value=u32[](1)
  store @m, %x, %row
}`, nil)
	run(t, s, session.Batches{"x": {floats(7, 8, 9)}})
	assert.Equal(t, floats(1, 2, 3, 7, 8, 9).Reshape(3, 2), state(t, s)["m"])
}

// swap loads each input in two parts along axis 1, and stores them the other way round.
const swap = `batch micro=2 accumulation=1 steps=2 replicas=2 per_call=1
stream <x data f32[2,2] parts 2 axis 1
stream >y data f32[2,2] parts 2 axis 1
stream >loss loss f32[]
func step() step {
  %left f32[2,1] = load <x
  %right f32[2,1] = load <x
  store >y, %right
  store >y, %left
  %sum f32[1,1] = reduce %left axes=[0,1] combine="sum"
  %loss f32[] = reshape %sum
  store >loss, %loss
}`

func TestCallersSeeWholeTensorsInOrder(t *testing.T) {
	var x, want []*tensor.Tensor
	for _, i := range []float32{0, 1, 2, 3} {
		x, want = append(x, floats(i, 1, 2, 3).Reshape(2, 2)), append(want, floats(1, i, 3, 2).Reshape(2, 2))
	}
	result := run(t, open(t, swap, nil), session.Batches{"x": x})
	assert.Equal(t, want, result.Outputs["y"])
	assert.Equal(t, []float64{2.5, 4.5}, result.Losses)
}

func TestSchedules(t *testing.T) {
	third := (1 + math.Cos(math.Pi/3)) / 2
	for notes, want := range map[string][]float64{
		`schedule="constant" schedule.warmup=4`:                   {2, 4, 6, 8, 8, 8},
		`schedule="linear"`:                                       {8, 6.4, 4.8, 3.2, 1.6, 0},
		`schedule="linear" schedule.floor=0.5 schedule.updates=3`: {8, 6, 4, 4, 4, 4},
		`schedule="cosine" schedule.warmup=2`:                     {4, 8, 8, 8 * third, 8 * (1 - third), 0},
	} {
		s := open(t, fmt.Sprintf(`batch micro=0 accumulation=1 steps=2 replicas=1 per_call=1
var @lr setting f32[2] init f32[2](8,8) {%s}
stream >rows data f32[2]
func step() step {
}
func end() final {
  %%rows f32[2] = read @lr
  store >rows, %%rows
}`, notes), nil)
		s.TotalUpdates = 6
		var got []float64
		for range 3 {
			got = append(got, run(t, s, nil).Outputs["rows"][0].Floats()...)
		}
		assert.InDeltaSlice(t, want, got, 1e-6, notes)

		s.Updates = 2
		require.NoError(t, s.Set(t.Context(), session.State{"lr": floats(16)}))
		assert.InDelta(t, 2*want[2], run(t, s, nil).Outputs["rows"][0].Float(0), 1e-6, "a new rate scales the schedule")
	}
}

func TestCycleCounters(t *testing.T) {
	s := open(t, "batch micro=0 accumulation=1 steps=5 replicas=1 per_call=1"+drift, option.Values{"cycles": []string{"outer", "inner"}})
	_, err := s.Cycles(t.Context())
	assert.ErrorContains(t, err, "before the main program has run")
	run(t, s, nil)
	cycles, err := s.Cycles(t.Context())
	require.NoError(t, err)
	assert.Positive(t, cycles["inner_ipu_0"])
	assert.GreaterOrEqual(t, cycles["outer"], 5*cycles["inner_ipu_0"])
}

func TestMisuseIsExplained(t *testing.T) {
	ctx, swapper, drifter := t.Context(), open(t, swap, nil), open(t, drift, nil)
	errorOf := func(_ any, err error) error { return err }
	x := floats(1, 2, 3, 4).Reshape(2, 2)
	for want, err := range map[string]error{
		"needs 4 micro-batches for one run, and has 1": errorOf(swapper.Run(ctx, session.Batches{"x": {x}})),
		"micro-batch 3 of input \"x\"":                 errorOf(swapper.Run(ctx, session.Batches{"x": {x, x, x, floats(1)}})),
		`did you mean "x"`:                             errorOf(swapper.Run(ctx, session.Batches{"X": {x}})),
		`did you mean "peek"`:                          errorOf(drifter.RunEntry(ctx, "peak", nil)),
		"no cycle counters":                            errorOf(drifter.Cycles(ctx)),
		`did you mean "rate"`:                          drifter.Set(ctx, session.State{"rat": x}),
		"cannot be set to f32[2,2]":                    drifter.Set(ctx, session.State{"a": x}),
		`"b" has no value`:                             drifter.Set(ctx, session.State{"b": nil}),
	} {
		assert.ErrorContains(t, err, want)
	}
}

type silent struct{}

func (silent) Run(context.Context, string, backend.Transfers) (backend.Transfers, error) {
	return nil, nil
}
func (silent) Close() error { return nil }

func TestABackendThatReturnsTooLittleIsCaught(t *testing.T) {
	s, err := session.New(t.Context(), build(t, drift, nil).Module, silent{})
	require.NoError(t, err)
	_, err = s.RunEntry(t.Context(), ir.EntryWeightsToHost, nil)
	assert.ErrorContains(t, err, "the backend did not return 1 tensors of type f32[1]")
}

func TestAClosedSessionRefusesToRun(t *testing.T) {
	s := open(t, drift, nil) // which closes it a second time
	require.NoError(t, s.Close())
	_, err := s.Run(t.Context(), nil)
	assert.ErrorContains(t, err, "the session is closed")
}
