// Package optimizer turns accumulated gradients into new weights, once per batch.
package optimizer

import (
	"context"
	"slices"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/pass"
)

// Options are the settings of the pass.
type Options struct {
	Kind         string   `opt:"kind" enum:"sgd,adam,adamw,lamb" doc:"the update rule; the first three are those of torch.optim"`
	LR           float64  `opt:"lr" min:"0" doc:"the learning rate, or under a schedule its peak"`
	Accumulation int      `opt:"accumulation" min:"1" max:"16777216" doc:"micro-batches for each replica and update; their gradients are averaged"`
	Momentum     float64  `opt:"momentum" min:"0" max:"1" doc:"sgd: the share of the last step that is kept"`
	Nesterov     bool     `opt:"nesterov" doc:"sgd: use Nesterov's momentum"`
	Beta1        float64  `opt:"beta1" min:"0" max:"1" doc:"decay of the gradient's mean"`
	Beta2        float64  `opt:"beta2" min:"0" max:"1" doc:"decay of the gradient's mean square"`
	Eps          float64  `opt:"eps" min:"0" doc:"added to the root of the mean square"`
	WeightDecay  float64  `opt:"weight_decay" min:"0" doc:"sgd and adam add this times the weight to its gradient; adamw and lamb add it to the step"`
	NoDecay      []string `opt:"no_decay" doc:"weights without weight decay: names, layers, or patterns with *"`
	ClipNorm     float64  `opt:"clip_norm" min:"0" doc:"the largest L2 norm of all gradients together; 0 for no limit"`

	Schedule        string  `opt:"schedule" enum:"constant,linear,cosine" doc:"how the learning rate falls after the warm-up"`
	Warmup          int     `opt:"warmup" min:"0" doc:"updates over which the learning rate rises to lr"`
	ScheduleUpdates int     `opt:"schedule_updates" min:"0" doc:"the length of the schedule; 0 for as many updates as the run makes"`
	FinalLR         float64 `opt:"final_lr" min:"0" doc:"the learning rate at the end of a linear or cosine schedule"`
}

const (
	sgd   = "sgd"
	adam  = "adam"
	adamW = "adamw"
	lamb  = "lamb"

	constant = "constant"
)

const needsUpdate = "it has to see the update too"

var defaults = Options{Kind: sgd, LR: 0.001, Accumulation: 1, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8, Schedule: constant}

// Pass adds the weight update.
var Pass = pass.New(pass.Spec[Options]{
	Name: "optimizer",
	Doc: "update the weights from their gradients\n\n" +
		"Updates are in place, and all state is float32. The host can change `lr`, `momentum`, `weight_decay` and `clip_norm` between runs.",
	Defaults: defaults,
	Requires: []pass.Rule{{Pass: "autodiff", Why: "it needs gradients"}},
	Before: []pass.Rule{
		{Pass: "partition", Why: needsUpdate},
		{Pass: "offload", Why: needsUpdate},
		{Pass: "pipeline", Why: needsUpdate},
		{Pass: "outline", Why: needsUpdate},
		{Pass: "programs", Why: "it sets the length of the loops"},
	},
	Once:          "a gradient can be used only once",
	ChangesValues: true,
	Run:           run,
})

func run(ctx context.Context, u *pass.Unit, o Options) error {
	m := u.Module
	if err := o.check(); err != nil {
		return err
	}
	weights, err := findWeights(m, o)
	if err != nil {
		return err
	}
	m.Batch.Accumulation = o.Accumulation
	f := m.Fragment(ir.RoleUpdate)
	if f == nil {
		f = m.AddFunc("update", ir.RoleUpdate)
	}
	if err := averageLoss(ctx, m, f); err != nil {
		return err
	}
	firstNew := len(m.Vars)
	newUpdate(ir.NewBuilder(m, f), o, weights).build()
	f.Prune()
	m.NumberSources()

	stateBytes := 0
	for _, v := range m.Vars[firstNew:] {
		if v.Class == ir.OptimizerState {
			stateBytes += v.Type.Size()
		}
	}
	u.Stat("weights", len(weights))
	u.Stat("state_bytes", stateBytes)
	return nil
}

// check refuses settings that cannot work, and those that would silently do nothing.
func (o Options) check() error {
	for _, c := range []struct {
		wrong                 bool
		option, problem, hint string
	}{
		{o.Beta1 == 1, "beta1", "it must be below 1", "0.9 is usual"},
		{o.Beta2 == 1, "beta2", "it must be below 1", "0.999 is usual"},
		{o.Kind != sgd && float32(o.Eps) == 0, "eps", "with 0, a gradient of 0 would make the weight NaN", "1e-8 is usual"},
		{o.Kind != sgd && o.Momentum != 0, "momentum", "only sgd has it", "set beta1 instead"},
		{o.Nesterov && o.Momentum == 0, "nesterov", "it needs sgd with momentum", "set momentum, such as to 0.9"},
		{o.Kind == sgd && (o.Beta1 != defaults.Beta1 || o.Beta2 != defaults.Beta2 || o.Eps != defaults.Eps),
			"kind", "sgd has no beta1, beta2 or eps", `remove them, or set kind = "adamw"`},
		{o.Schedule == constant && (o.FinalLR != 0 || o.ScheduleUpdates != 0),
			"schedule", "a constant schedule has no final_lr or schedule_updates", `set it to "linear" or "cosine"`},
		{o.FinalLR > o.LR, "final_lr", "it is above lr", "use warmup for a rate that rises"},
		{o.ScheduleUpdates > 0 && o.ScheduleUpdates <= o.Warmup, "schedule_updates", "the schedule ends within the warm-up", "it counts the warm-up too"},
	} {
		if c.wrong {
			return diag.Option(c.option, "%s", c.problem).Hint("%s", c.hint)
		}
	}
	return nil
}

// A weight is a variable that is trained.
type weight struct {
	*ir.Var
	gradient *ir.Var  // its accumulator
	node     *ir.Node // the first to use it
	decays   bool
}

func findWeights(m *ir.Module, o Options) ([]weight, error) {
	if len(m.Entries) > 0 || m.Batch.PerCall != 1 {
		return nil, diag.Input("the module's loops are already built").Hint("run this pass before pipeline and programs")
	}
	gradients, nodes := map[string]*ir.Var{}, map[*ir.Var]*ir.Node{}
	for _, v := range m.Vars {
		if owner, ok := ir.NoteOwner.Get(v.Notes); ok && v.Class == ir.Accumulator {
			gradients[owner] = v
		}
	}
	for _, f := range m.Funcs {
		for _, op := range f.Ops {
			if v := op.Var(); v != nil && op.Kind == ir.Write && gradients[v.Name] != nil {
				return nil, diag.Input("the module already updates its weights").About(op).Hint("leave this pass out")
			} else if v != nil && nodes[v] == nil {
				nodes[v] = op.Origin.Node
			}
		}
	}
	aliases := pass.WeightNames(m)
	var names []string
	for _, v := range m.Vars {
		names = append(names, aliases[v]...)
	}
	exempt, err := pass.Match("no_decay", o.NoDecay, names)
	if err != nil {
		return nil, err
	}
	var weights []weight
	for _, v := range m.Vars {
		g := gradients[v.Name]
		if g == nil {
			continue
		}
		if v.Remote || g.Remote || !slices.Equal(v.Type.Shape, g.Type.Shape) || v.Place != g.Place || len(weights) > 0 && v.Place != weights[0].Place {
			return nil, diag.Input("the weights and their accumulators are not all whole and in one place").About(v).Hint("run this pass before partition and offload")
		}
		decays := o.WeightDecay != 0 && !slices.ContainsFunc(aliases[v], func(name string) bool { return exempt[name] })
		weights = append(weights, weight{v, g, nodes[v], decays})
	}
	if weights == nil {
		return nil, diag.Input("no weight has a gradient").Hint("run autodiff before this pass, and leave some weight unfrozen")
	}
	return weights, nil
}

// averageLoss divides the sum of the micro-batches' losses by their number.
func averageLoss(ctx context.Context, m *ir.Module, update *ir.Func) error {
	return m.RewriteFunc(ctx, update, func(b *ir.Builder, op *ir.Op) error {
		if s := op.Stream(); s != nil && s.Purpose == ir.Loss && m.Batch.Accumulation > 1 {
			op.Args[0] = b.Scale(op.Args[0], 1/float64(m.Batch.Accumulation))
		}
		return nil
	})
}
