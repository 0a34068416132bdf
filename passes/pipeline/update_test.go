package pipeline_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/eval"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/option"
	"github.com/passmgr/passmgr/core/order"
	"github.com/passmgr/passmgr/core/schedule"
	"github.com/passmgr/passmgr/core/tensor"
)

// withUpdate returns a pipeline of two IPUs whose update keeps a remote tensor
// for each weight. A name gives the weight's IPU, a or b, and its size.
func withUpdate(names ...string) *ir.Module {
	m := chain(1, []int{0, 1}, nil)
	b := ir.NewBuilder(m, m.AddFunc("update", ir.RoleUpdate))
	rate := b.Const(tensor.Scalar(tensor.F32, 0.5))
	rates := []*ir.Value{rate, b.Copy(rate, ir.Place{IPU: 1})}
	for _, name := range names {
		t, place := ir.TypeOf(tensor.F32, int(name[1]-'0')), ir.Place{IPU: int(name[0] - 'a')}
		weight, state := m.AddVar("w"+name, ir.Weight, t), m.AddVar(name, ir.OptimizerState, t)
		weight.Place, state.Place, state.Remote, state.Notes = place, place, true, ir.NoteOwner.Is(weight.Name)
		x := b.Add(b.Load(state), rates[place.IPU])
		b.Store(state, x)
		b.Accumulate(weight, x)
	}
	return m
}

func TestUpdateSchedules(t *testing.T) {
	for _, c := range []struct {
		options option.Values
		want    string
	}{
		{option.Values{"update": "overlap_cycle_optimized"}, "<a1 <b2 >a1 >b2 <a2 <b3 >a2 >b3"},
		{option.Values{"update": "overlap_memory_optimized"}, "<a1 >a1 <a2 <b2 >a2 >b2 <b3 >b3"},
		{option.Values{"update": "overlap_cycle_optimized", "unpaired_ipus": []int{1}}, "<a1 >a1 <b2 >b2 <a2 >a2 <b3 >b3"},
	} {
		assert.Equal(t, sortedRuns(c.want), sortedRuns(transfers(t, c.options)), "%v", c.options)
	}
	byIPU := strings.Map(func(r rune) rune {
		if r == 'a' || r == 'b' {
			return r
		}
		return -1
	}, transfers(t, option.Values{"update": "serial"}))
	assert.Equal(t, "aaaabbbb", byIPU)
}

// transfers returns the loads and stores of the update in their scheduled order.
func transfers(t *testing.T, options option.Values) string {
	before := withUpdate("b3", "b2", "a2", "a1")
	m := pipelined(t, before, options).Module
	update := m.Fragment(ir.RoleUpdate)
	_, err := order.Func(t.Context(), m, update, schedule.Options{})
	require.NoError(t, err)
	require.NoError(t, eval.Equivalent(t.Context(), before, m, 1))
	var list []string
	for _, op := range update.Ops {
		if sign, ok := map[ir.Kind]string{ir.Load: "<", ir.Store: ">"}[op.Kind]; ok {
			list = append(list, fmt.Sprint(sign, op.Var().Name))
		}
	}
	return strings.Join(list, " ")
}

// sortedRuns groups neighbouring transfers of one direction, whose order is free.
func sortedRuns(transfers string) (runs []map[string]bool) {
	var last byte
	for transfer := range strings.FieldsSeq(transfers) {
		if transfer[0] != last {
			runs, last = append(runs, map[string]bool{}), transfer[0]
		}
		runs[len(runs)-1][transfer] = true
	}
	return runs
}
