package runner

import (
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/session"
	"github.com/passmgr/passmgr/core/tensor"
)

// The values of [ir.NoteKeep] that mean fewer tensors than micro-batches.
const (
	keepFinal = "final"
	keepSum   = "sum"
	keepEvery = "every"
)

// isFolded reports whether an output gives one tensor for a whole run.
func isFolded(s *ir.Stream) bool {
	keep := ir.NoteKeep.Of(s.Notes)
	return keep == keepFinal || keep == keepSum
}

// record adds a run's outputs to the results, without what came from fillers
// and padding. Those kept as final or sum are folded over runs and replicas too,
// so that no result depends on how the data was cut into runs.
func (o *outputs) record(m *ir.Module, run session.Batches, f *feed, starts []int) error {
	for _, s := range m.Streams {
		if !s.Output {
			continue
		}
		keep := ir.NoteKeep.Of(s.Notes)
		for i, t := range run[s.Name] {
			if source, known := sourceOf(m.Batch, s, i, len(run[s.Name])); known {
				real := f.samples - starts[source]
				if real <= 0 {
					break
				}
				if real < f.micro && len(t.Shape) > 0 && t.Shape[0]%f.micro == 0 {
					t = t.Rows(0, t.Shape[0]/f.micro*real)
				}
			}
			switch out := o.find(s.Name); {
			case keep == keepSum && out != nil:
				addTo(&tensor.Tensor{DType: out.dtype, Shape: out.shape, Bytes: out.tail}, t)
			case isFolded(s):
				o.set(s.Name, t)
			default:
				if err := o.add(s.Name, t); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// sourceOf returns the first of a run's micro-batches to go into the i-th of an output's count tensors.
func sourceOf(b ir.Batch, s *ir.Stream, i, count int) (microBatch int, known bool) {
	perBatch := b.Accumulation * b.Replicas
	switch ir.NoteKeep.Of(s.Notes) {
	case keepFinal, keepSum: // one from each replica
		return i, true
	case keepEvery:
		return ((i/perBatch+1)*ir.NoteEvery.Of(s.Notes)-1)*perBatch + i%perBatch, true
	}
	return i, count == max(b.Steps, 1)*perBatch
}

// addTo adds t to the start of sum, which is longer if t comes from a short micro-batch.
func addTo(sum, t *tensor.Tensor) {
	for i := range min(t.Len(), sum.Len()) {
		if sum.DType.IsFloat() {
			sum.SetFloat(i, sum.Float(i)+t.Float(i))
		} else {
			sum.SetInt(i, sum.Int(i)+t.Int(i))
		}
	}
}
