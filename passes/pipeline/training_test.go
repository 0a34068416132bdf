package pipeline_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/eval"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/option"
	"github.com/passmgr/passmgr/core/tensor"
	"github.com/passmgr/passmgr/passes/autodiff"
	"github.com/passmgr/passmgr/passes/optimizer"
	"github.com/passmgr/passmgr/passes/partition"
)

// threeIPUs returns the model of P-ex6, ready to pipeline: a sine on the first
// IPU, an exponential and a convolution on the second, and the loss on the third.
func threeIPUs(t *testing.T, accumulation int) *ir.Module {
	m := ir.NewModule()
	m.Batch.Micro = 2
	b := ir.NewBuilder(m, m.AddFunc("step", ir.RoleStep))
	node := func(name string, ipu int, build func() *ir.Value) *ir.Value {
		b.Origin.Node, b.Notes = &ir.Node{Name: name}, ir.NoteWantIPU.Is(ipu)
		v := build()
		v.Name = name
		return v
	}
	w := m.AddVar("w", ir.Weight, ir.TypeOf(tensor.F32, 1, 1, 2))
	w.Init = tensor.Of([]float32{0.5, -0.25}, 1, 1, 2).Data()
	x := node("x", 0, func() *ir.Value { return b.Load(m.AddInput("x", ir.TypeOf(tensor.F32, 2, 1, 4))) })
	x = node("sin", 0, func() *ir.Value { return b.Apply(ir.Sin, x) })
	x = node("exp", 1, func() *ir.Value { return b.Apply(ir.Exp, x) })
	x = node("conv", 1, func() *ir.Value { return b.Conv(x, b.Read(w), ir.Window{}, 1) })
	x = node("y", 2, func() *ir.Value { return b.Reshape(x, 2, 3) })
	b.Store(m.AddOutput("y", x.Type), x)
	m.NumberSources()

	apply(t, m, autodiff.Pass, option.Values{"loss": "cross_entropy", "target": "target", "gradients": "x", "validation": true})
	apply(t, m, optimizer.Pass, option.Values{"kind": "sgd", "lr": 0.1, "accumulation": accumulation})
	apply(t, m, partition.Pass, nil)
	return m
}

// P-ex2: three forward stages make five.
func TestCyclesOfTraining(t *testing.T) {
	m := pipelined(t, threeIPUs(t, 8), nil).Module
	assert.Equal(t, "0 01 012 0123 01234 01234 01234 01234 1234 234 34 4", cycles(t, m, ir.RoleStep))
}

// P-ex4: the forward-only program has the first three stages, and changes no weight or accumulator.
func TestForwardOnlyProgram(t *testing.T) {
	before := threeIPUs(t, 7)
	m := pipelined(t, before, nil).Module
	assert.Equal(t, "0 01 012 012 012 012 012 12 2", cycles(t, m, ir.RoleForward))
	for _, a := range new(ir.Effects).OfFunc(m.Fragment(ir.RoleForward)) {
		if v, ok := a.Symbol.(*ir.Var); ok && a.Writes {
			assert.Equal(t, ir.Scratch, v.Class, v.Name)
		}
	}
	for _, module := range []*ir.Module{before, m} { // run it in the step's place
		step, update := module.Fragment(ir.RoleStep), module.Fragment(ir.RoleUpdate)
		module.Fragment(ir.RoleForward).Role, step.Role, update.Role = ir.RoleStep, ir.RoleNone, ir.RoleNone
	}
	require.NoError(t, eval.Equivalent(t.Context(), before, m, 1))
}

// P-ex6: only the input and the exponential are stashed, five and three deep.
func TestStashes(t *testing.T) {
	depths := map[string]int{}
	for _, ring := range stashes(pipelined(t, threeIPUs(t, 8), nil).Module) {
		depths[ring.Name] = ring.Type.Dim(0)
	}
	assert.Equal(t, map[string]int{"stash.x": 5, "stash.exp": 3}, depths)
}
