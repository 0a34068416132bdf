package programs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/eval"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/irtext"
	"github.com/passmgr/passmgr/core/option"
	"github.com/passmgr/passmgr/core/pass"
	"github.com/passmgr/passmgr/core/passtest"
	"github.com/passmgr/passmgr/core/target"
	"github.com/passmgr/passmgr/core/tensor"
	"github.com/passmgr/passmgr/passes/programs"
)

func TestGolden(t *testing.T) { passtest.Run(t, programs.Pass, "testdata/*.txtar") }

func build(t *testing.T, text string, options option.Values) (*ir.Module, error) {
	m, err := irtext.Parse("test.ir", []byte(text))
	require.NoError(t, err)
	if err := programs.Pass.Run(t.Context(), &pass.Unit{Module: m, Target: target.Default()}, options); err != nil {
		return nil, err
	}
	require.NoError(t, m.Verify())
	return m, nil
}

func TestFragmentsRunAsOftenAsTheirRolesSay(t *testing.T) {
	m, err := build(t, `
batch micro=1 accumulation=2 steps=6 replicas=1 per_call=1
func i() init {
}
func s() step {
}
func u() update {
}
func two() final {
  notes {every=2}
}
func three() final {
  notes {every=3}
}
func f() final {
}`, nil)
	require.NoError(t, err)
	x, got := eval.New(m), ""
	x.Observe = func(op *ir.Op, _ int, _, _ []*tensor.Tensor) error {
		if f := op.Callee(); f != nil && f.Role != ir.RoleNone {
			for range ir.AttrCount.Or(op.Attrs, 1) {
				got += f.Name + " "
			}
		}
		return nil
	}
	_, err = x.Run(t.Context(), ir.EntryMain, nil)
	require.NoError(t, err)
	assert.Equal(t, "i s s u s s u two s s u three s s u two s s u s s u two three f ", got)
}

func TestSyntheticData(t *testing.T) {
	for kind, want := range map[string][2]float64{"zeros": {0, 0}, "normal": {0, 1}, "uniform": {0, 1.0 / 3}} {
		m, err := build(t, `
notes {synthetic="`+kind+`"}
stream <x data f32[4000]
stream >y data f32[4000]
func step() step {
  %x f32[4000] = load <x
  store >y, %x
}`, nil)
		require.NoError(t, err)
		assert.Empty(t, m.Streams)
		x := eval.New(m)
		_, err = x.Run(t.Context(), ir.EntryWeightsFromHost, nil)
		require.NoError(t, err)
		data, err := x.Var(m.Var("synthetic.x"))
		require.NoError(t, err)
		var moments [2]float64
		for i := range data.Len() {
			moments[0] += data.Float(i) / 4000
			moments[1] += data.Float(i) * data.Float(i) / 4000
		}
		assert.InDeltaSlice(t, want[:], moments[:], 0.06, kind)
	}
}

func TestRefusals(t *testing.T) {
	const step = "func step() step {\n}\n"
	for want, text := range map[string]string{
		"nothing to run":            "func f() {\n}",
		"does not divide the 4":     "batch micro=1 accumulation=1 steps=4 replicas=1 per_call=1\n" + step + "func f() final {\nnotes {every=3}\n}",
		"does not suit 4 batches":   "batch micro=1 accumulation=1 steps=4 replicas=1 per_call=3\n" + step,
		`no synthetic data of kind`: "notes {synthetic=\"ones\"}\n" + step,
	} {
		_, err := build(t, text, nil)
		assert.ErrorContains(t, err, want)
	}
	_, err := build(t, "var @weight weight f32[]\n"+step, option.Values{"updatable": "wieght"})
	assert.ErrorContains(t, err, `"weight"`)
}
