package eval_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/eval"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/tensor"
)

func f32(shape ...int) *ir.Type { return ir.TypeOf(tensor.F32, shape...) }

func vector(values ...float32) *tensor.Tensor { return tensor.Of(values) }

func index(b *ir.Builder, i int) *ir.Value { return b.Const(tensor.Scalar(tensor.I32, float64(i))) }

func fragment(m *ir.Module, role ir.Role) *ir.Builder {
	return ir.NewBuilder(m, m.AddFunc("f", role))
}

func run(t *testing.T, m *ir.Module, n int, inputs eval.Batches) *eval.Result {
	t.Helper()
	require.NoError(t, m.Verify())
	result, err := eval.Run(t.Context(), m, n, inputs)
	require.NoError(t, err)
	return result
}

func floats(tensors []*tensor.Tensor) (all []float64) {
	for _, t := range tensors {
		all = append(all, t.Floats()...)
	}
	return all
}

func ExampleOp() {
	b := ir.NewBuilder(nil, new(ir.Func))
	x := b.Func.AddParam(ir.TypeOf(tensor.F32, 2, 2), ir.Place{})
	matrix := tensor.Of([]float32{1, 2, 3, 4}, 2, 2)
	square, _ := eval.Op(b.MatMul(x, x).Def, matrix, matrix)
	fmt.Println(square, square.Floats())
	// Output: f32[2,2] [7 10 15 22]
}

func ExampleEquivalent() {
	module := func(body func(b *ir.Builder, x *ir.Value) *ir.Value) *ir.Module {
		m, t := ir.NewModule(), ir.TypeOf(tensor.F32, 4)
		b := ir.NewBuilder(m, m.AddFunc("step", ir.RoleStep))
		b.Store(m.AddOutput("y", t), body(b, b.Load(m.AddInput("x", t))))
		return m
	}
	sum := module(func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Add(x, x) })
	twice := module(func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Scale(x, 2) })
	square := module(func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Mul(x, x) })
	fmt.Println(eval.Equivalent(context.Background(), sum, twice, 1) == nil)
	fmt.Println(eval.Equivalent(context.Background(), sum, square, 1) == nil)
	// Output:
	// true
	// false
}

func TestOpRefusesWhatItCannotCompute(t *testing.T) {
	b := ir.NewBuilder(nil, new(ir.Func))
	zero := index(b, 0)
	_, err := eval.Op(b.Clock().Def)
	assert.ErrorContains(t, err, "needs a Machine")
	_, err = eval.Op(b.Apply(ir.Neg, zero).Def, vector(1))
	assert.ErrorContains(t, err, "argument 0 is f32[1], want i32[]")
	_, err = eval.Op(b.Div(zero, zero).Def, tensor.New(tensor.I32), tensor.New(tensor.I32))
	assert.ErrorContains(t, err, "division by zero")
}

func TestRepeatCarriesValues(t *testing.T) {
	m := ir.NewModule()
	body := fragment(m, ir.RoleNone)
	x, y, by := body.Func.AddParam(f32(1), ir.Place{}), body.Func.AddParam(f32(1), ir.Place{}), body.Func.AddParam(f32(1), ir.Place{})
	body.Return(y, body.Add(x, body.Mul(y, by)))
	for count, want := range map[int][]float64{0: {0, 1}, 5: {29, 70}} { // the Pell numbers
		b := fragment(m, ir.RoleNone)
		b.Return(b.Repeat(count, body.Func, b.Const(vector(0)), b.Const(vector(1)), b.Func.AddParam(f32(1), ir.Place{}))...)
		got, err := eval.New(m).Call(t.Context(), b.Func, vector(2))
		require.NoError(t, err)
		assert.Equal(t, want, floats(got))
	}
}

// trainer adds each batch's sum, over all replicas, to a sharded remote weight.
func trainer(replicas int) *ir.Module {
	m := ir.NewModule()
	m.Batch.Replicas, m.Batch.Accumulation = replicas, 4/replicas
	sum, w := m.AddVar("sum", ir.Accumulator, f32(3)), m.AddVar("w", ir.Weight, f32(3).Shard(replicas))
	w.Whole, w.Remote, w.Init = f32(3), true, tensor.Of([]float64{100, 200, 300}).Data()
	step := fragment(m, ir.RoleStep)
	step.Accumulate(sum, step.Cast(step.Load(m.AddInput("x", f32(3))), tensor.F16))
	step.Store(m.AddOutput("replica", ir.TypeOf(tensor.U32)), step.ReplicaIndex())
	update := fragment(m, ir.RoleUpdate)
	update.Store(w, update.Add(update.Load(w), update.ReduceScatter(update.Read(sum))))
	update.Write(sum, update.Full(f32(3), 0))
	return m
}

func TestReplicasAndShards(t *testing.T) {
	inputs := eval.Batches{}
	for i := range 8 {
		inputs["x"] = append(inputs["x"], vector(1, float32(i), -1))
	}
	got := run(t, trainer(2), 8, inputs)
	assert.Equal(t, []float64{108, 228, 292}, got.Vars["w"].Floats())
	assert.Equal(t, []float64{0, 1, 0, 1, 0, 1, 0, 1}, floats(got.Outputs["replica"]))

	assert.ErrorContains(t, got.Compare(run(t, trainer(1), 8, inputs), got.Tolerance()), `output "replica", tensor 1`)
	inputs["x"][7] = vector(0, 0, 0)
	assert.ErrorContains(t, got.Compare(run(t, trainer(2), 8, inputs), got.Tolerance()), `variable "w"`)
	_, err := eval.Run(t.Context(), trainer(2), 6, inputs)
	assert.ErrorContains(t, err, "multiple of 4")
}

func TestEquivalentSeesAWrongStepThatIsWithinRoundingOfTheWeight(t *testing.T) {
	descend := func(rate float64) *ir.Module {
		m := ir.NewModule()
		w := m.AddVar("w", ir.Weight, f32(3))
		w.Init = vector(1, 2, 3).Data()
		b := fragment(m, ir.RoleStep)
		b.Write(w, b.Sub(b.Read(w), b.Scale(b.Load(m.AddInput("gradient", f32(3))), rate)))
		return m
	}
	assert.NoError(t, eval.Equivalent(t.Context(), descend(1e-5), descend(1.00001e-5), 1))
	assert.ErrorContains(t, eval.Equivalent(t.Context(), descend(1e-5), descend(0.5e-5), 1), `the update of "w"`)
}

func TestRowWritesLeaveEarlierValuesAlone(t *testing.T) {
	m := ir.NewModule()
	ring := m.AddVar("ring", ir.Stash, f32(2, 1))
	b := fragment(m, ir.RoleStep)
	b.Store(m.AddOutput("whole", f32(2, 1)), b.Read(ring))
	b.WriteRow(ring, b.ReadRow(ring, index(b, 0)), index(b, 1))
	b.WriteRow(ring, b.Load(m.AddInput("x", f32(1))), index(b, 0))
	got := run(t, m, 3, eval.Batches{"x": {vector(1), vector(2), vector(3)}})
	assert.Equal(t, []float64{0, 0, 1, 0, 2, 1}, floats(got.Outputs["whole"]))
}

func TestPartsAreCutAndJoined(t *testing.T) {
	m := ir.NewModule()
	in, out := m.AddInput("x", f32(2, 2)), m.AddOutput("y", f32(2, 2))
	in.Parts, in.Axis, out.Parts = 2, 1, 2
	b := fragment(m, ir.RoleStep)
	for range 2 {
		b.Store(out, b.Reshape(b.Load(in), 1, 2))
	}
	got := run(t, m, 1, eval.Batches{"x": {tensor.Of([]float32{1, 2, 3, 4}, 2, 2)}})
	assert.Equal(t, []float64{1, 3, 2, 4}, floats(got.Outputs["y"]))
}

func TestEntryPointsLoadStateAndRunMain(t *testing.T) {
	m := ir.NewModule()
	m.Batch.Steps = 2
	w := m.AddVar("w", ir.Weight, f32(1))
	w.Init = vector(3).Data()
	state := m.AddInput("w", w.Type)
	state.Purpose, state.Var = ir.State, w
	load, step, main := fragment(m, ir.RoleNone), fragment(m, ir.RoleNone), fragment(m, ir.RoleNone)
	load.Write(w, load.Scale(load.Load(state), 10))
	step.Store(m.AddOutput("y", f32(1)), step.Mul(step.Read(w), step.Load(m.AddInput("x", f32(1)))))
	main.Repeat(2, step.Func)
	m.Entries = []ir.Entry{{Name: ir.EntryWeightsFromHost, Func: load.Func}, {Name: ir.EntryMain, Func: main.Func}}
	got := run(t, m, 4, eval.Batches{"x": {vector(1), vector(2), vector(3), vector(4)}})
	assert.Equal(t, []float64{30, 60, 90, 120}, floats(got.Outputs["y"]))

	_, err := eval.New(m).Run(t.Context(), ir.EntryMain, eval.Transfers{"x": {{vector(1)}}})
	assert.ErrorContains(t, err, "more than the 1 transfers")
}

func TestIndices(t *testing.T) {
	m := ir.NewModule()
	m.Batch.Micro, m.Batch.Replicas = 2, 2
	b := fragment(m, ir.RoleStep)
	mask, tokens := b.Load(m.AddInput("mask", ir.TypeOf(tensor.I64, 2, 3))), b.Load(m.AddInput("tokens", ir.TypeOf(tensor.I64, 2, 3)))
	b.Origin.Node = &ir.Node{Name: "lookup", Layer: "embeddings.word"}
	b.Keep(mask, b.Gather(b.Iota(f32(7), 0), b.Cast(b.Copy(b.Transpose(tokens, 1, 0), ir.Place{}), tensor.I32), 0, 0))

	inputs := eval.Inputs(m, 20, 1)
	assert.Subset(t, floats(inputs["tokens"]), []float64{0, 6})
	assert.Subset(t, []float64{0, 1}, floats(inputs["mask"]))
	run(t, m, 20, inputs)

	inputs["mask"][0].SetInt(0, 99)
	inputs["tokens"][3].SetInt(4, 99)
	_, err := eval.Run(t.Context(), m, 20, inputs)
	assert.ErrorContains(t, err, `input "tokens", sample 7: index 99 is out of range [-7, 6]`)
	assert.ErrorContains(t, err, "embeddings.word")
	assert.Equal(t, diag.BadInput, diag.From(err).Kind)
}

func TestCancellationStopsALoop(t *testing.T) {
	m := ir.NewModule()
	b := fragment(m, ir.RoleStep)
	b.Repeat(1<<30, m.AddFunc("empty", ir.RoleNone))
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	_, err := eval.Run(ctx, m, 1, nil)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestObserveSeesEachOpAndCanStop(t *testing.T) {
	m := ir.NewModule()
	b := fragment(m, ir.RoleNone)
	b.Keep(b.Apply(ir.Neg, b.Const(vector(2))))
	var seen []string
	x := eval.New(m)
	x.Observe = func(op *ir.Op, _ int, args, results []*tensor.Tensor) error {
		if seen = append(seen, fmt.Sprint(op.Kind, floats(args), floats(results))); op.Kind == ir.Neg {
			return assert.AnError
		}
		return nil
	}
	_, err := x.Call(t.Context(), b.Func)
	assert.ErrorIs(t, err, assert.AnError)
	assert.Equal(t, []string{"const [] [2]", "neg [2] [-2]"}, seen)
}

func TestOverrideComputesWhatItChoosesTo(t *testing.T) {
	m := ir.NewModule()
	b := fragment(m, ir.RoleNone)
	x := b.Func.AddParam(f32(2), ir.Place{})
	b.Return(b.Add(b.Apply(ir.Exp, x), x))
	machine, own := eval.New(m), vector(10, 20)
	machine.Override = func(op *ir.Op, _ []*tensor.Tensor) ([]*tensor.Tensor, error) {
		if op.Kind != ir.Exp {
			return nil, nil
		}
		return []*tensor.Tensor{own}, nil
	}
	results, err := machine.Call(t.Context(), b.Func, vector(1, 2))
	require.NoError(t, err)
	assert.Equal(t, []float64{11, 22}, floats(results))

	own = vector(1, 2, 3)
	_, err = machine.Call(t.Context(), b.Func, vector(1, 2))
	assert.ErrorContains(t, err, "returned [f32[3]], want [f32[2]]")
}
