package pass

import (
	"fmt"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/option"
	"github.com/passmgr/passmgr/core/target"
)

// Step is one entry in a list of passes.
type Step struct {
	Name    string        `json:"name"`
	Options option.Values `json:"options,omitempty"` // checked, with defaults filled in
}

// Unit is what one run of a pass works on.
type Unit struct {
	// Module is rewritten in place, or replaced.
	Module *ir.Module
	Target target.Target
	// Passes is the whole list, closing passes included, and Index is the
	// running pass's place in it. Passes must not be modified.
	Passes []Step
	Index  int
	Log    hclog.Logger

	Findings
}

// Findings is what a pass has to say besides the new module.
type Findings struct {
	Stats    map[string]any `json:"stats,omitempty"`
	Remarks  []string       `json:"remarks,omitempty"`
	Warnings []string       `json:"warnings,omitempty"`
}

// Earlier returns the last pass of that name to have run before this one.
func (u *Unit) Earlier(name string) (Step, bool) {
	for _, step := range slices.Backward(u.Passes[:min(u.Index, len(u.Passes))]) {
		if step.Name == name {
			return step, true
		}
	}
	return Step{}, false
}

// Later returns the next pass of that name to run after this one.
func (u *Unit) Later(name string) (Step, bool) {
	for _, step := range u.Passes[min(u.Index+1, len(u.Passes)):] {
		if step.Name == name {
			return step, true
		}
	}
	return Step{}, false
}

// Stat records a figure for the report: a number, or anything else that JSON can hold.
func (f *Findings) Stat(name string, value any) {
	if f.Stats == nil {
		f.Stats = map[string]any{}
	}
	f.Stats[name] = value
}

// Remark records a decision and its reason, for the report.
func (f *Findings) Remark(format string, args ...any) {
	f.Remarks = append(f.Remarks, fmt.Sprintf(format, args...))
}

// Warn records something that the user should see even though the pass succeeds.
func (f *Findings) Warn(format string, args ...any) {
	f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...))
}
