package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/eval"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/tensor"
)

// verifySeed makes the inputs on which modules are compared.
const verifySeed = 1

// verifier checks that a pass leaves results as they were. It keeps the last
// result, which the next pass is compared with if it runs on as much data.
type verifier struct {
	microBatches int
	last         *eval.Result
}

func (v *verifier) compare(ctx context.Context, before, after *ir.Module) error {
	n := eval.MicroBatches(before, after)
	if n == 1 {
		n = 2 // some faults show only in the second trip round a loop
	}
	inputs, want := eval.Inputs(before, n, verifySeed), v.last
	if n != v.microBatches {
		var err error
		if want, err = eval.Run(ctx, before, n, inputs); err != nil {
			return diag.Input("it cannot be verified, because the module fails on random inputs before it: %w", err).Hint("leave out --verify")
		}
	}
	got, err := eval.Run(ctx, after, n, inputs)
	if err != nil {
		return diag.New(diag.Failed, "the module no longer runs after it: %w", err)
	}
	if err := got.Compare(want, got.Tolerance()); err != nil {
		e := diag.New(diag.Failed, "it changed the results: %w", err)
		if first := firstDivergence(ctx, before, after, n, inputs, got.Tolerance()); first != "" {
			e.About(first)
		}
		return e.Hint("a pass that does this on purpose declares ChangesValues")
	}
	v.microBatches, v.last = n, got
	return nil
}

// namedTensor is one of the model's tensors, as first computed before a pass.
type namedTensor struct {
	op        *ir.Op
	value     *tensor.Tensor
	agrees    bool  // after the pass, something of its name has this value
	different error // how the first that does not differs
}

// firstDivergence describes the earliest of the model's named tensors that the
// pass changed, or returns "". Passes slice, repeat and reorder ops, so a tensor
// is changed only if nothing of its name equals it, or its first rows, afterwards.
func firstDivergence(ctx context.Context, before, after *ir.Module, n int, inputs eval.Batches, tol tensor.Tolerance) string {
	var order []*namedTensor
	byName := map[string]*namedTensor{}
	_, errBefore := trace(ctx, before, n, inputs, func(op *ir.Op, _ int, _, results []*tensor.Tensor) error {
		for i, v := range op.Results {
			if v.Name != "" && byName[v.Name] == nil {
				byName[v.Name] = &namedTensor{op: op, value: results[i].Clone()}
				order = append(order, byName[v.Name])
			}
		}
		return nil
	})
	_, errAfter := trace(ctx, after, n, inputs, func(op *ir.Op, _ int, _, results []*tensor.Tensor) error {
		for i, v := range op.Results {
			if t := byName[v.Name]; t != nil && !t.agrees {
				t.compare(results[i], tol)
			}
		}
		return nil
	})
	i := slices.IndexFunc(order, func(t *namedTensor) bool { return !t.agrees && t.different != nil })
	if i < 0 || errors.Join(errBefore, errAfter) != nil {
		return ""
	}
	return fmt.Sprintf("the first tensor to differ is that of %v: %v", order[i].op, order[i].different)
}

func trace(ctx context.Context, m *ir.Module, n int, inputs eval.Batches, observe func(*ir.Op, int, []*tensor.Tensor, []*tensor.Tensor) error) (*eval.Result, error) {
	machine := eval.New(m)
	machine.Observe = observe
	return machine.RunBatches(ctx, n, inputs)
}

func (t *namedTensor) compare(got *tensor.Tensor, tol tensor.Tolerance) {
	want := t.value
	if len(got.Shape) > 0 && len(want.Shape) > 0 && got.Shape[0] < want.Shape[0] {
		want = want.Rows(0, got.Shape[0])
	}
	if got.DType != want.DType || !slices.Equal(got.Shape, want.Shape) {
		return
	}
	err := tensor.Compare(got, want, tol).Err()
	if t.agrees = err == nil; t.different == nil {
		t.different = err
	}
}
