package ir

import "slices"

// Clone returns a copy of m that can be changed without affecting m. Tensor
// data is shared.
func (m *Module) Clone() *Module {
	clone := &Module{Batch: m.Batch, Notes: m.Notes}
	symbols := map[Symbol]Symbol{}
	for _, v := range m.Vars {
		c := *v
		clone.Vars, symbols[v] = append(clone.Vars, &c), &c
	}
	for _, s := range m.Streams {
		c := *s
		c.Var, _ = symbols[s.Var].(*Var)
		clone.Streams, symbols[s] = append(clone.Streams, &c), &c
	}
	for _, f := range m.Funcs {
		c := &Func{Name: f.Name, Role: f.Role, Bins: slices.Clone(f.Bins), Notes: f.Notes, Ops: make([]*Op, 0, len(f.Ops))}
		for _, param := range f.Params {
			c.AddParam(param.Type, param.Place).Name = param.Name
		}
		c.Results = NewBuilder(clone, c).Inline(f, c.Params...)
		clone.Funcs, symbols[f] = append(clone.Funcs, c), c
	}
	for _, f := range clone.Funcs {
		for _, op := range f.Ops {
			for i, symbol := range op.Refs {
				op.Refs[i] = symbols[symbol]
			}
		}
	}
	for _, e := range m.Entries {
		clone.Entries = append(clone.Entries, Entry{e.Name, symbols[e.Func].(*Func)})
	}
	return clone
}
