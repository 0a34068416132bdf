package runner

import (
	"context"
	"slices"
	"strings"

	"github.com/passmgr/passmgr/core/config"
	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/manager"
	"github.com/passmgr/passmgr/core/session"
	"github.com/passmgr/passmgr/internal/arrays"
)

func (j *Job) infer(ctx context.Context, f *feed) error {
	if err := refuseTrainingOptions(j.Config); err != nil {
		return err
	}
	parts := []part{{j.Config, j.Compiled, f, 0, f.samples}}
	for _, split := range []func(context.Context, part) (part, bool){j.lastRun, j.lastMicroBatch} {
		last := &parts[len(parts)-1]
		if rest, ok := split(ctx, *last); ok {
			last.to = rest.from
			parts = append(parts, rest)
		}
	}
	for _, p := range parts {
		if p.from == p.to && len(parts) > 1 {
			continue
		}
		if err := j.inferPart(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// fitPipelineToData shortens a run of pipelined inference to data that would
// not fill it, since the pass's own choice would mostly compute on fillers.
func (j *Job) fitPipelineToData(m *ir.Module) {
	const usualPerIPU = 4 // micro-batches in a run
	c := j.Config
	lists := func(name string) bool {
		return slices.ContainsFunc(c.Passes, func(s config.Step) bool { return strings.EqualFold(s.Name, name) })
	}
	if c.Run.BatchesPerStep > 0 || m.Batch.Steps > 0 || c.Data.Path == "" || trains(m) || !lists("pipeline") || lists("autodiff") || lists("output") {
		return
	}
	data, err := arrays.Open(c.Data.Path)
	if err != nil {
		return // Execute reports this and the next
	}
	defer data.Close()
	if f, err := newFeed(c, m, data, j.modelInputs, func(string, ...any) {}); err == nil {
		perBatch := f.size() * m.Batch.Accumulation * m.Batch.Replicas
		if steps := (f.samples + perBatch - 1) / perBatch; steps < usualPerIPU*c.Target.IPUs {
			m.Batch.Steps = steps
		}
	}
}

// part is a program and the samples that go through it. The end of the data is
// normally filled with copies, but gets a program of its own where they would show.
type part struct {
	config   *config.Config
	compiled *manager.Compiled
	feed     *feed
	from, to int
}

// lastRun splits off the samples that fill no run, if the device folds a run's
// outputs into one. In runs of one micro-batch, fillers can be told apart.
func (j *Job) lastRun(ctx context.Context, p part) (rest part, ok bool) {
	m := p.compiled.Module
	perRun := m.Batch.Steps * m.Batch.Accumulation * m.Batch.Replicas * p.feed.size()
	if m.Batch.Steps <= 1 || p.to%perRun == 0 || !slices.ContainsFunc(m.Streams, isFolded) {
		return p, false
	}
	p.config = p.config.Clone()
	p.config.Run.BatchesPerStep = 1
	compiled, err := j.variant(ctx, p.config)
	if err != nil || compiled.Module.Batch.Steps != 1 {
		j.warn("outputs kept as final or sum also cover the copies that fill the last step; for exact ones, use a multiple of %d samples", perRun)
		return p, false
	}
	p.compiled, p.from = compiled, p.to-p.to%perRun
	return p, true
}

// lastMicroBatch splits off a short micro-batch, unless padding it is sure to change no result.
func (j *Job) lastMicroBatch(ctx context.Context, p part) (rest part, ok bool) {
	short := p.to % p.feed.size()
	isExtra := func(s *ir.Stream) bool { return ir.NoteKeep.In(s.Notes) } // canPad knows nothing of these
	if short == 0 || j.canPad && !slices.ContainsFunc(p.compiled.Module.Streams, isExtra) {
		return p, false
	}
	rest = part{config: p.config.Clone(), from: p.to - short, to: p.to}
	rest.config.Model.MicroBatch = short
	if rest.compiled, rest.feed = j.compileShort(ctx, rest.config); rest.compiled == nil {
		j.warn("the last micro-batch has %d of %d samples and is filled with copies of the last one, which this model may mix into the results; "+
			"for exact ones use a micro_batch that divides %d", short, p.feed.micro, p.to)
	}
	return rest, rest.compiled != nil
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

// compileShort makes a program for a smaller micro-batch. It returns nil if the
// model cannot take that size, or its outputs could not be joined to the others.
func (j *Job) compileShort(ctx context.Context, c *config.Config) (*manager.Compiled, *feed) {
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

// inferPart runs a part's samples. With synthetic data that is one run.
func (j *Job) inferPart(ctx context.Context, p part) error {
	s, err := j.open(ctx, p.compiled)
	if err != nil {
		return err
	}
	defer j.release(s)
	f, starts := p.feed, make([]int, s.MicroBatches())
	for at := p.from; at == p.from || at < p.to; at += len(starts) * f.size() {
		j.Manager.Progress("samples", at, f.samples)
		for i := range starts {
			if starts[i] = at + i*f.size(); starts[i] >= p.to {
				starts[i] = f.samples // a filler
			}
		}
		result, err := j.step(ctx, s, f, starts)
		if err != nil {
			return err
		}
		if err := j.outputs.record(s.Module(), result.Outputs, f, starts); err != nil {
			return err
		}
	}
	return j.readCycles(ctx, s)
}

// readCycles records the last run's cycle counts, if the program has counters.
func (j *Job) readCycles(ctx context.Context, s *session.Session) (err error) {
	if slices.ContainsFunc(s.Module().Streams, func(s *ir.Stream) bool { return s.Purpose == ir.Cycles }) {
		j.Cycles, err = s.Cycles(ctx)
	}
	return err
}
