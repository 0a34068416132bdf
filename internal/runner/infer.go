package runner

import (
	"context"
	"slices"

	"github.com/passmgr/passmgr/core/config"
	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/manager"
	"github.com/passmgr/passmgr/core/session"
)

func (j *Job) infer(ctx context.Context, f *feed) error {
	if err := refuseTrainingOptions(j.Config); err != nil {
		return err
	}
	short := f.samples % f.size()
	if short == 0 || j.canPad {
		return j.inferRange(ctx, j.Compiled, f, 0, f.samples)
	}
	last, lastFeed := j.compileShort(ctx, short)
	if last == nil {
		j.warn("the last micro-batch has %d of %d samples and is filled with copies of the last one, which this model may mix into the results; "+
			"for exact ones use a micro_batch that divides %d", short, f.micro, f.samples)
		return j.inferRange(ctx, j.Compiled, f, 0, f.samples)
	}
	if f.samples > short {
		if err := j.inferRange(ctx, j.Compiled, f, 0, f.samples-short); err != nil {
			return err
		}
	}
	return j.inferRange(ctx, last, lastFeed, f.samples-short, f.samples)
}

func refuseTrainingOptions(c *config.Config) error {
	for _, o := range []struct {
		block config.Source
		name  string
		set   bool
	}{
		{c.Run.Source, "updates", c.Run.Updates > 0},
		{c.Run.Source, "epochs", c.Run.Epochs > 0},
		{c.Run.Source, "resume", c.Run.Resume != ""},
		{c.Run.Source, "checkpoint_every", c.Run.CheckpointEvery > 0},
		{c.Data.Source, "validation", c.Data.Validation != ""},
	} {
		if o.set {
			return o.block.Locate(diag.Option(o.name, "this is for training, and no pass makes the program train").
				Hint(`add pass "autodiff" and pass "optimizer", or remove the option`))
		}
	}
	return nil
}

// compileShort makes a program for a last micro-batch of fewer samples, for a
// model that would mix padding into its results. It returns nil if the model
// cannot take that size, or its outputs could not be joined to the others.
func (j *Job) compileShort(ctx context.Context, samples int) (*manager.Compiled, *feed) {
	c := j.Config.Clone()
	c.Model.MicroBatch = samples
	compiled, err := j.variant(ctx, c)
	for err != nil && ctx.Err() == nil && j.dropOptionalPass(c, err) {
		compiled, err = j.variant(ctx, c)
	}
	if err != nil {
		j.Manager.Log.Debug("no program for the last micro-batch", "reason", err)
		return nil, nil
	}
	for _, s := range j.Compiled.Module.Streams {
		short := compiled.Module.Output(s.Name)
		if s.Output && s.Purpose == ir.Data && (short == nil || !slices.Equal(rowShape(short), rowShape(s))) {
			return nil, nil
		}
	}
	f, err := newFeed(c, compiled.Module, j.data, j.modelInputs, func(string, ...any) {})
	if err != nil {
		return nil, nil
	}
	return compiled, f
}

// dropOptionalPass removes the pass that err blames, if results are the same without it.
func (j *Job) dropOptionalPass(c *config.Config, err error) bool {
	blamed := diag.From(err).Scope
	for i, step := range c.Passes {
		if p, _ := j.Manager.Registry.Pass(step.Name); !p.ChangesValues && step.Locate(diag.Input("")).Scope == blamed {
			c.Passes = slices.Delete(c.Passes, i, i+1)
			return true
		}
	}
	return false
}

func rowShape(s *ir.Stream) []int { return s.Type.Shape[min(1, s.Type.Rank()):] }

// inferRange runs samples from to to-1 through a program. With synthetic data that is one run.
func (j *Job) inferRange(ctx context.Context, c *manager.Compiled, f *feed, from, to int) error {
	s, err := j.open(ctx, c)
	if err != nil {
		return err
	}
	defer s.Close()
	starts := make([]int, s.MicroBatches())
	for at := from; at == from || at < to; at += len(starts) * f.size() {
		j.Manager.Progress("samples", at, f.samples)
		for i := range starts {
			if starts[i] = at + i*f.size(); starts[i] >= to {
				starts[i] = f.samples // a filler
			}
		}
		result, err := j.step(ctx, s, f, starts)
		if err != nil {
			return err
		}
		if err := j.keep(c.Module, result, f, starts); err != nil {
			return err
		}
	}
	return j.readCycles(ctx, s)
}

// keep adds a run's outputs to the results, without what came from fillers and padding.
func (j *Job) keep(m *ir.Module, result *session.Result, f *feed, starts []int) error {
	for _, stream := range m.Streams {
		if !stream.Output {
			continue
		}
		perMicroBatch := len(result.Outputs[stream.Name]) == len(starts) && !ir.NoteKeep.In(stream.Notes)
		if ir.NoteKeep.In(stream.Notes) && starts[len(starts)-1]+f.size() > f.samples {
			j.warn("%v also covers the copies that fill the last step; for an exact one, use a multiple of %d samples", stream, len(starts)*f.size())
		}
		for i, t := range result.Outputs[stream.Name] {
			if perMicroBatch {
				real := f.samples - starts[i]
				if real <= 0 {
					break
				}
				if real < f.micro && len(t.Shape) > 0 && t.Shape[0]%f.micro == 0 {
					t = t.Rows(0, t.Shape[0]/f.micro*real)
				}
			}
			if err := j.outputs.add(stream.Name, t); err != nil {
				return err
			}
		}
	}
	return nil
}

// readCycles records the last run's cycle counts, if the program has counters.
func (j *Job) readCycles(ctx context.Context, s *session.Session) (err error) {
	if slices.ContainsFunc(s.Module().Streams, func(s *ir.Stream) bool { return s.Purpose == ir.Cycles }) {
		j.Cycles, err = s.Cycles(ctx)
	}
	return err
}
