package runner

import (
	"slices"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/tensor"
)

// sampleAxis says where the samples are in a tensor. Along axis, each takes
// run entries in turn; reshapes make that more than 1, and may repeat the pattern.
type sampleAxis struct{ axis, run int }

// KeepsSamplesApart reports whether every output of an imported model has one
// row per sample, made from that sample alone. Only then can a short
// micro-batch be padded without changing any result. When in doubt it says no.
func KeepsSamplesApart(m *ir.Module) bool {
	step := m.Fragment(ir.RoleStep)
	if step == nil || m.Batch.Micro == 0 {
		return false
	}
	carries := map[*ir.Value]sampleAxis{}
	hasSamples := func(v *ir.Value) bool { return carries[v].run > 0 }
	for _, op := range step.Ops {
		switch {
		case op.Kind == ir.Load && op.Stream() != nil:
			carries[op.Result()] = sampleAxis{0, 1}
		case op.Kind == ir.Store:
			if v := op.Args[0]; v.Type.Rank() == 0 || v.Type.Dim(0) != m.Batch.Micro || hasSamples(v) && carries[v] != (sampleAxis{0, 1}) {
				return false
			}
		case slices.ContainsFunc(op.Args, hasSamples):
			to, ok := follow(op, carries, m.Batch.Micro)
			if !ok {
				return false
			}
			carries[op.Result()] = to
		}
	}
	return true
}

// follow returns where the samples are in op's result, if they stay apart.
func follow(op *ir.Op, carries map[*ir.Value]sampleAxis, samples int) (sampleAxis, bool) {
	if op.Kind == ir.Reshape {
		from, shape := carries[op.Args[0]], op.Result().Type.Shape
		stride := from.run * tensor.Count(op.Args[0].Type.Shape[from.axis+1:]) // elements from one sample to the next
		for axis := range shape {
			if inner := tensor.Count(shape[axis+1:]); stride > 0 && inner > 0 && stride%inner == 0 && shape[axis]%(stride/inner*samples) == 0 {
				return sampleAxis{axis, stride / inner}, true
			}
		}
		return sampleAxis{}, false
	}
	for _, split := range op.Splits() {
		run, ok := 0, split.Result >= 0
		for i, arg := range op.Args {
			if from := carries[arg]; from.run > 0 {
				ok = ok && from.axis == split.Args[i] && (run == 0 || run == from.run)
				run = from.run
			}
		}
		if ok {
			return sampleAxis{split.Result, run}, true
		}
	}
	return sampleAxis{}, false
}
