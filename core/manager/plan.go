package manager

import (
	"slices"

	"github.com/passmgr/passmgr/core/backend"
	"github.com/passmgr/passmgr/core/config"
	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/option"
	"github.com/passmgr/passmgr/core/pass"
)

// The closing passes, which are added to a list that lacks them.
const (
	programsPass = "programs"
	schedulePass = "schedule"
	expandPass   = "(expand)" // the manager's own; see expandFor
)

// step is a pass with its options checked.
type step struct {
	config.Step
	pass    *pass.Pass
	options option.Values // with defaults
	added   bool          // a closing pass that the config does not list
}

// Check reports what is wrong with a config's passes and backends, without reading the model.
func (m *Manager) Check(c *config.Config) error {
	if _, err := m.plan(c.Passes, true); err != nil {
		return err
	}
	for _, block := range c.Backends {
		if _, _, err := m.Backend(c, block.Name); err != nil {
			return block.Locate(err)
		}
	}
	_, _, err := m.Backend(c, m.BackendName)
	return err
}

// Backend returns the named backend and the config's block for it, which may
// be empty. With no name it is the config's first, or else the registry's.
func (m *Manager) Backend(c *config.Config, name string) (*backend.Backend, config.Step, error) {
	switch {
	case name != "":
	case len(c.Backends) > 0:
		name = c.Backends[0].Name
	case len(m.Registry.Backends) > 0:
		name = m.Registry.Backends[0].Name
	}
	b, err := m.Registry.Backend(name)
	if err != nil {
		return nil, config.Step{}, err
	}
	block := config.NewStep("backend", b.Name)
	for _, written := range c.Backends {
		if found, _ := m.Registry.Backend(written.Name); found == b {
			block = written
		}
	}
	block, err = block.Bind(b.Options)
	return b, block, err
}

// plan looks the passes up, adds the closing ones, and checks options and order.
// Unless whole is set, "programs" is added only for a pass that needs it.
func (m *Manager) plan(listed []config.Step, whole bool) ([]step, error) {
	var steps []step
	for _, block := range listed {
		s, err := m.bind(block)
		if err != nil {
			return nil, err
		}
		steps = append(steps, s)
	}
	add := func(at int, name string) error {
		s, err := m.bind(config.NewStep("pass", name))
		s.added = true
		steps = slices.Insert(steps, at, s)
		return err
	}
	if indexOf(steps, programsPass) < 0 {
		at := slices.IndexFunc(steps, func(s step) bool { return s.pass.NeedsLoops })
		if at < 0 && whole {
			if at = len(steps); at > 0 && steps[at-1].Name == schedulePass {
				at--
			}
		}
		if at >= 0 {
			if err := add(at, programsPass); err != nil {
				return nil, err
			}
		}
	}
	if whole && steps[len(steps)-1].Name != schedulePass {
		if err := add(len(steps), schedulePass); err != nil {
			return nil, err
		}
	}
	return steps, checkOrder(steps, whole)
}

func (m *Manager) bind(block config.Step) (step, error) {
	p, err := m.Registry.Pass(block.Name)
	if err != nil {
		return step{}, diag.From(err).At(block.Pos)
	}
	if block.Source.Pos.File == "" {
		block.Source = config.NewStep("pass", p.Name).Source
	}
	if block, err = block.Bind(p.Options); err != nil {
		return step{}, err
	}
	block.Name = p.Name
	options, err := p.Options.Check(block.Options)
	return step{Step: block, pass: p, options: options}, err
}

func indexOf(steps []step, name string) int {
	return slices.IndexFunc(steps, func(s step) bool { return s.Name == name })
}

// checkOrder enforces every pass's rules. In a list that is not whole, a
// required pass may have run before the module was saved.
func checkOrder(steps []step, whole bool) error {
	for i, s := range steps {
		earlier, later := steps[:i], steps[i+1:]
		if again := indexOf(later, s.Name); again >= 0 && s.pass.Once != "" {
			return later[again].Locate(diag.Input("it can run only once: %s", s.pass.Once).Hint("remove one of the two"))
		}
		for _, rule := range s.pass.After {
			if j := indexOf(later, rule.Pass); j >= 0 {
				return misordered(steps, i, i+1+j, rule.Why)
			}
		}
		for _, rule := range s.pass.Requires {
			switch j := indexOf(later, rule.Pass); {
			case indexOf(earlier, rule.Pass) >= 0:
			case j >= 0:
				return misordered(steps, i, i+1+j, rule.Why)
			case whole:
				return s.Locate(diag.Input("it needs pass %q before it: %s", rule.Pass, rule.Why).Hint("add `pass %q {}` above it", rule.Pass))
			}
		}
		for _, rule := range s.pass.Before {
			if j := indexOf(earlier, rule.Pass); j >= 0 {
				return misordered(steps, j, i, rule.Why)
			}
		}
		if j := indexOf(later, programsPass); j >= 0 && s.pass.NeedsLoops {
			return misordered(steps, i, i+1+j, "it works on the loops that that pass builds")
		}
	}
	return nil
}

// misordered reports that steps[i] has to come after steps[j], which follows it now.
func misordered(steps []step, i, j int, why string) error {
	if steps[i].added && steps[i].Name == programsPass { // the user can only move the pass that it was added for
		i++
		why = "it works on the finished loops, which " + steps[j].Name + " cannot"
	}
	first, second := steps[i], steps[j]
	err := diag.Input("it must come after pass %q: %s", second.Name, why)
	if second.added {
		return first.Locate(err.Hint("add `pass %q {}` above it", second.Name))
	}
	return first.Locate(err.Hint("move pass %q above pass %q", second.Name, first.Name))
}
