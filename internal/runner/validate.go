package runner

import (
	"context"
	"math"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/report"
	"github.com/passmgr/passmgr/internal/arrays"
)

// planValidation checks the validation data, so that a fault in it shows before training and not after.
func (t *trainer) planValidation() (err error) {
	data, m := t.Config.Data, t.Compiled.Module
	if data.Validation == "" {
		return nil
	}
	if m.Entry(ir.EntryForward) == nil {
		return data.Locate(diag.Option("validation", "the program has no forward-only entry point").Hint(`set validation = true in pass "autodiff"`))
	}
	if t.validation, err = arrays.Open(data.Validation); err != nil {
		return err
	}
	if t.heldOut, err = newFeed(t.Config, m, t.validation, t.modelInputs, t.warn); err != nil {
		return err
	}
	switch samples, global := t.heldOut.samples, t.samplesPerUpdate(); {
	case samples < global:
		return diag.Input("the validation data has %d samples, and one batch takes %d", samples, global).In(data.Validation).
			Hint("hold out more, or lower micro_batch, accumulation or replicas, whose product that is")
	case samples%global > 0:
		t.warn("the last %d of the %d validation samples fill no batch of %d, and are not used", samples%global, samples, global)
	}
	return nil
}

// validate reports the mean loss on the validation data. It only warns of a
// failure, or gives up on an interrupt, since the training so far is sound.
func (t *trainer) validate(ctx context.Context) {
	if t.heldOut == nil {
		return
	}
	switch loss, err := t.validationLoss(ctx); {
	case ctx.Err() != nil:
	case err != nil:
		t.warn("no validation loss after update %d: %v", t.at.updates, err)
	case math.IsNaN(loss) || math.IsInf(loss, 0):
		t.warn("the validation loss after update %d is %v", t.at.updates, loss)
	default:
		t.Compiled.Report.Validation = append(t.Compiled.Report.Validation, report.Validation{Updates: t.at.updates, Loss: loss})
		t.OnValidation(t.at.updates, t.total, loss)
	}
}

func (t *trainer) validationLoss(ctx context.Context) (float64, error) {
	f, starts := t.heldOut, make([]int, t.session.MicroBatches())
	used, perRun := f.samples-f.samples%t.samplesPerUpdate(), len(starts)*f.size()
	sum, count := 0.0, 0
	for at := 0; at < used && ctx.Err() == nil; at += perRun {
		t.Manager.Progress("validate", at, used)
		for i := range starts {
			starts[i] = (at + i*f.size()) % used // the start of the data fills the last run
		}
		batches, err := f.read(starts)
		if err != nil {
			return 0, err
		}
		result, err := t.session.RunEntry(context.WithoutCancel(ctx), ir.EntryForward, batches)
		if err != nil {
			return 0, t.nameBackend(f.explain(err, starts))
		}
		for _, loss := range result.Losses[:len(result.Losses)*min(used-at, perRun)/perRun] {
			sum, count = sum+loss, count+1
		}
	}
	return sum / float64(count), nil
}
