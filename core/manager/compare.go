package manager

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/passmgr/passmgr/core/eval"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/tensor"
)

// trained is a weight, or its master copy, that running the module changed.
type trained struct {
	name      string
	got, want *tensor.Tensor
	state     []*tensor.Tensor // what the optimizer keeps for each element
}

// compareResults compares what m gave on so many micro-batches with what it gives after a pass.
// Trained weights get rules of their own, since rounding of the weight says little about its update.
func compareResults(m *ir.Module, got, want *eval.Result, microBatches int) error {
	weights, furthest, err := findTrained(m, got, want)
	if err != nil {
		return err
	}
	tol, rest := got.Tolerance(), *want
	rest.Vars = maps.Clone(want.Vars)
	for _, w := range weights {
		if w.state != nil {
			delete(rest.Vars, w.name)
		}
	}
	if err := got.Compare(&rest, tol); err != nil {
		return err
	}
	for _, w := range weights {
		if w.state != nil {
			err = w.compareAdaptive(tol, furthest)
		} else if w.want.DType == tensor.F32 {
			err = w.comparePlain(tol, furthest, microBatches/(m.Batch.Accumulation*m.Batch.Replicas))
		}
		if err != nil {
			return fmt.Errorf("the update of %q: %w", w.name, err)
		}
	}
	return nil
}

// findTrained also returns the furthest that any element moved.
func findTrained(m *ir.Module, got, want *eval.Result) (weights []trained, furthest float64, err error) {
	state := map[string][]*tensor.Tensor{}
	for _, v := range m.Vars {
		owner := ir.NoteOwner.Of(v.Notes)
		if of := want.Vars[owner]; of != nil && v.Class == ir.OptimizerState && !ir.NoteMaster.Of(v.Notes) && want.Vars[v.Name].Len() == of.Len() {
			state[owner] = append(state[owner], want.Vars[v.Name])
		}
	}
	for _, v := range m.Vars {
		w := trained{v.Name, got.Vars[v.Name], want.Vars[v.Name], state[v.Name]}
		if ir.NoteMaster.Of(v.Notes) {
			w.state = state[ir.NoteOwner.Of(v.Notes)]
		} else if v.Class != ir.Weight || ir.NoteStatistic.Of(v.Notes) {
			continue
		}
		if v.Init == nil || w.got == nil || w.want == nil {
			continue
		}
		start, err := v.Init.Load()
		if err != nil {
			return nil, 0, err
		}
		if moved := tensor.Compare(w.want, start.Convert(w.want.DType), tensor.Tolerance{}).Largest; moved > 0 && !math.IsInf(moved, 0) {
			weights, furthest = append(weights, w), max(furthest, moved)
		}
	}
	return weights, furthest, nil
}

// comparePlain holds a weight to a share of how far training moved. Under a
// small learning rate even a missing gradient is within rounding of the weight.
func (w trained) comparePlain(tol tensor.Tolerance, furthest float64, updates int) error {
	const ulp = 1.0 / (1 << 23) // each update may round the other way
	return tensor.Compare(w.got, w.want, tensor.Tolerance{Abs: 10 * tol.Rel * furthest, Rel: ulp * float64(updates+1)}).Err()
}

// compareAdaptive allows for Adam, which makes a whole step of a gradient that
// is only rounding noise. The gradients are compared in the optimizer's state, so
// an element may be a step away if its gradients are all negligible, and so may
// a few others, for which just one was.
func (w trained) compareAdaptive(tol tensor.Tolerance, furthest float64) error {
	strict := tensor.Compare(w.got, w.want, tol)
	if strict.Err() == nil || strict.Largest > 2*furthest {
		return strict.Err()
	}
	negligible := slices.Repeat([]bool{true}, w.want.Len())
	for _, state := range w.state {
		largest := 0.0
		for i := range negligible {
			largest = max(largest, math.Abs(state.Float(i)))
		}
		for i := range negligible {
			negligible[i] = negligible[i] && math.Abs(state.Float(i)) <= tol.Abs+10*tol.Rel*largest
		}
	}
	excused, counted := w.got.Clone(), 0
	for i := range negligible {
		if negligible[i] {
			excused.SetFloat(i, w.want.Float(i))
		} else {
			counted++
		}
	}
	if d := tensor.Compare(excused, w.want, tol); d.Beyond > 1+counted/20 {
		return d.Err()
	}
	return nil
}
