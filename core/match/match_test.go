package match

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/eval"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/tensor"
)

func twoParams() (b *ir.Builder, p, q *ir.Value) {
	m := ir.NewModule()
	f, t := m.AddFunc("f", ir.RoleNone), ir.TypeOf(tensor.F32, 2)
	return ir.NewBuilder(m, f), f.AddParam(t, ir.Place{}), f.AddParam(t, ir.Place{})
}

func TestOnlyCommutativeOpsMatchInEitherOrder(t *testing.T) {
	b, p, q := twoParams()
	var x *ir.Value
	for kind, want := range map[ir.Kind]bool{ir.Add: true, ir.Mul: true, ir.Max: true, ir.Sub: false, ir.Div: false, ir.Lt: false} {
		pattern := Op(kind, Value(&x), Op(ir.Exp))
		assert.True(t, pattern.Matches(b.Apply(kind, p, b.Apply(ir.Exp, q))), kind)
		assert.Equal(t, want, pattern.Matches(b.Apply(kind, b.Apply(ir.Exp, q), p)), kind)
		assert.Same(t, p, x)
	}
}

func TestALateFailureUndoesAnEarlyChoice(t *testing.T) {
	b, p, q := twoParams()
	var x, y *ir.Value
	require.True(t, Op(ir.Sub, Op(ir.Add, Value(&x), Value(&y)), Value(&x)).Matches(b.Sub(b.Add(p, q), q)))
	assert.Same(t, q, x)
	assert.Same(t, p, y)

	negated := b.Apply(ir.Neg, p)
	require.True(t, Op(ir.Sub, OneOf(Op(ir.Neg, Value(&x)), Value(&x)), Value(&x)).Matches(b.Sub(negated, negated)))
	assert.Same(t, negated, x)
}

func TestAFailedMatchCapturesNothing(t *testing.T) {
	b, p, q := twoParams()
	var x *ir.Value
	assert.False(t, Op(ir.Add, Value(&x), Value(&x)).Matches(b.Add(p, q)))
	assert.False(t, Op(ir.Add, Value(&x)).Matches(b.Add(p, q)), "too few arguments")
	assert.False(t, Value(&x).Where(func(v *ir.Value) bool { return v == q }).Matches(p))
	assert.False(t, Op(ir.Add).Matches(p), "a parameter has no op")
	assert.Nil(t, x)
}

func TestConstants(t *testing.T) {
	b, p, _ := twoParams()
	var c float64
	require.True(t, Number(&c).Matches(b.Reshape(b.Full(ir.TypeOf(tensor.F32, 2, 3), 0.5), 6)))
	assert.Equal(t, 0.5, c)
	assert.True(t, Number(&c).Matches(b.Const(tensor.Of([]int32{7, 7, 7}))))
	assert.Equal(t, 7.0, c)
	for name, v := range map[string]*ir.Value{
		"mixed": b.Const(tensor.Of([]int32{7, 7, 8})), "empty": b.Const(tensor.New(tensor.F32, 0)), "parameter": p,
		"NaN": b.Scalar(p, math.NaN()), "inexact": b.Const(tensor.Of([]int64{1<<53 + 1})),
	} {
		assert.False(t, Number(&c).Matches(v), name)
	}
	assert.True(t, Equal(0.1).Matches(b.Const(tensor.Scalar(tensor.F16, 0.1))))
	assert.False(t, Equal(0.5).Matches(b.Const(tensor.Scalar(tensor.I32, 0))))
	assert.False(t, Equal(0).Matches(b.Scalar(p, math.Copysign(0, -1))))

	var found *ir.Var
	w := b.Module.AddVar("w", ir.Weight, p.Type)
	assert.False(t, Var(&found).Matches(b.ReadRow(w, b.Const(tensor.Scalar(tensor.I32, 0)))))
	assert.True(t, Var(&found).Matches(b.Read(w)))
	assert.Same(t, w, found)
}

func TestRewriteKeepsShapesAndReadsAheadOfWrites(t *testing.T) {
	m, row, grid := ir.NewModule(), ir.TypeOf(tensor.F32, 3), ir.TypeOf(tensor.F32, 2, 3)
	b := ir.NewBuilder(m, m.AddFunc("step", ir.RoleStep))
	in, state := b.Load(m.AddInput("in", row)), m.AddVar("state", ir.Weight, row)
	b.Store(m.AddOutput("wide", grid), b.Mul(b.Full(grid, 1), b.Scale(in, 1)))
	previous := b.Scale(b.Read(state), 1)
	b.Write(state, in)
	b.Store(m.AddOutput("previous", row), previous)
	before := m.Clone()

	var x *ir.Value
	replaced, err := Rewrite(t.Context(), m,
		Rule{Op(ir.Mul), func(*ir.Builder, *ir.Value) *ir.Value { return nil }},
		Rule{Op(ir.Mul, Value(&x), Equal(1)), func(*ir.Builder, *ir.Value) *ir.Value { return x }})
	require.NoError(t, err)
	assert.Equal(t, 2, replaced)
	assert.Less(t, m.NumOps(), before.NumOps()-2, "the constants go too")
	require.NoError(t, m.Verify())
	require.NoError(t, eval.Equivalent(t.Context(), before, m, 1))
}

func TestRewriteRefusesAReplacementOfAnotherType(t *testing.T) {
	b, p, q := twoParams()
	b.Return(b.Add(p, q))
	_, err := Rewrite(t.Context(), b.Module, Rule{Op(ir.Add), func(b *ir.Builder, _ *ir.Value) *ir.Value { return b.Cast(p, tensor.F16) }})
	assert.ErrorContains(t, err, "rewriting add f32[2]")
}
