package report

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/memory"
	"github.com/passmgr/passmgr/core/target"
)

// noLayer stands for the layer of what has no module path.
const noLayer = "(no layer)"

// layerOf returns the unit that people split models by: op's numbered block, or
// else the first three parts of its module path.
func layerOf(op *ir.Op) string {
	if op == nil {
		return noLayer
	}
	parts := strings.SplitN(op.Layer(), ".", 4)
	return cmp.Or(op.Block(), strings.Join(parts[:min(len(parts), 3)], "."), noLayer)
}

// callsForLayer reports whether op calls a function that layers share. The ops
// in that are named after only one of them.
func callsForLayer(op *ir.Op) bool {
	return op != nil && op.Kind == ir.Call && len(op.Args) > 0 && op.Layer() != ""
}

// findVarLayers gives each variable the layer of its owner, or of the first op to use it.
func findVarLayers(m *ir.Module) map[*ir.Var]string {
	users := make(map[*ir.Var]*ir.Op, len(m.Vars))
	use := func(v *ir.Var, op *ir.Op) {
		if v != nil && users[v] == nil && op.Layer() != "" {
			users[v] = op
		}
	}
	for _, f := range m.Funcs {
		for _, op := range f.Ops {
			for _, arg := range op.Args {
				if def := arg.Base().Def; def != nil && len(def.Refs) == 1 && op.Kind.Is(ir.Pure) {
					use(def.Var(), op)
				}
			}
		}
	}
	for _, f := range m.Funcs {
		for _, op := range f.Ops {
			use(op.Var(), op)
		}
	}
	byName := make(map[string]*ir.Var, len(m.Vars))
	for _, v := range m.Vars {
		byName[v.Name] = v
	}
	layers := make(map[*ir.Var]string, len(m.Vars))
	for _, v := range m.Vars {
		layers[v] = layerOf(cmp.Or(users[byName[ir.NoteOwner.Of(v.Notes)]], users[v]))
	}
	return layers
}

// addLayers lists each IPU's layers in the model's order, without those that
// have no more there than a few scalars.
func (r *Report) addLayers(e target.Estimate) {
	const negligible = 1e-5 // of the step
	layers, first := make([]map[string]Layer, len(r.IPUs)), map[string]int{}
	add := func(ipu int, name string, bytes, cycles int64) {
		if layers[ipu] == nil {
			layers[ipu] = map[string]Layer{}
		}
		sum := layers[ipu][name]
		layers[ipu][name] = Layer{name, sum.WeightBytes + bytes, sum.Cycles + cycles}
	}
	shared := map[*ir.Func]bool{}
	for _, f := range r.module.Funcs {
		for _, op := range f.Ops {
			shared[op.Callee()] = shared[op.Callee()] || callsForLayer(op)
		}
	}
	for _, f := range r.module.Funcs {
		for _, op := range f.Ops {
			if e.Runs[f] == 0 || shared[f] || !callsForLayer(op) && (op.Kind.Is(ir.Calls|ir.Transfers|ir.Collective) || op.Kind == ir.Copy) {
				continue
			}
			if cycles := r.Target.Cycles(op); cycles > 0 {
				name := layerOf(op)
				add(op.Place().IPU, name, 0, cycles*e.Runs[f])
				if source := op.Origin.Source; source > 0 && name != noLayer {
					first[name] = min(cmp.Or(first[name], source), source)
				}
			}
		}
	}
	for _, v := range r.module.Vars {
		if !v.Remote && (v.Class == ir.Weight || v.Class == ir.Constant) {
			add(v.Place.IPU, r.varLayers[v], int64(v.Type.Size()), 0)
		}
	}
	for ipu := range r.IPUs {
		list := slices.DeleteFunc(slices.AppendSeq([]Layer{}, maps.Values(layers[ipu])), func(l Layer) bool {
			return l.WeightBytes == 0 && float64(l.Cycles) < negligible*float64(e.Cycles)
		})
		slices.SortFunc(list, func(a, b Layer) int {
			return cmp.Or(cmp.Compare(cmp.Or(first[a.Name], math.MaxInt), cmp.Or(first[b.Name], math.MaxInt)), cmp.Compare(a.Name, b.Name))
		})
		r.IPUs[ipu].Layers = list
	}
}

// A holding is the memory of one kind that one layer holds at some moment.
type holding struct {
	Layer   string `json:"layer"`
	Kind    string `json:"kind"`
	Bytes   int64  `json:"bytes"`
	Largest string `json:"largest,omitempty"` // describes its largest tensor

	tensors int
	largest memory.Buffer
}

// holdings groups the buffers that are live at a moment by layer and kind, and returns the n largest groups.
func (r *Report) holdings(live []memory.Buffer, at memory.Moment, n int) []holding {
	type key struct {
		layer string
		kind  memory.Kind
	}
	var all []holding
	index := map[key]int{}
	for _, b := range live {
		k := key{r.layerOfBuffer(b, at), b.Kind}
		i, ok := index[k]
		if !ok {
			i, all = len(all), append(all, holding{Layer: k.layer, Kind: b.Kind.String()})
			index[k] = i
		}
		h := &all[i]
		if h.Bytes, h.tensors = h.Bytes+b.Bytes, h.tensors+1; b.Bytes > h.largest.Bytes {
			h.largest = b
		}
	}
	all = slices.DeleteFunc(all, func(h holding) bool { return h.Bytes == 0 })
	slices.SortStableFunc(all, func(a, b holding) int { return cmp.Compare(b.Bytes, a.Bytes) })
	all = all[:min(n, len(all))]
	for i := range all {
		all[i].Largest = describe(all[i].largest)
	}
	return all
}

func (r *Report) layerOfBuffer(b memory.Buffer, at memory.Moment) string {
	switch {
	case b.Var != nil:
		return r.varLayers[b.Var]
	case b.Value == nil:
		return "(all layers)"
	case b.Value.Def == nil:
		return noLayer
	case b.Value.Def.Var() != nil:
		return r.varLayers[b.Value.Def.Var()]
	}
	if v := loadedFrom(b.Value); v != nil {
		return r.varLayers[v]
	}
	for _, site := range at[:max(len(at)-1, 0)] {
		call, def := site.Func.Ops[site.Index], b.Value.Def
		if inner := call.Callee().Ops; callsForLayer(call) && def.ID < len(inner) && inner[def.ID] == def {
			return layerOf(call)
		}
	}
	// The result of a call belongs to the op that makes it there.
	v := b.Value
	for v.Def.Layer() == "" && v.Def.Callee() != nil {
		inner := v.Def.Callee().Results[slices.Index(v.Def.Results, v)]
		if inner.Def == nil {
			break
		}
		v = inner
	}
	return layerOf(v.Def)
}

// loadedFrom returns the variable that v is a copy of, from remote memory or the host, or nil.
func loadedFrom(v *ir.Value) *ir.Var {
	if v.Def == nil {
		return nil
	}
	for _, t := range v.Def.Transfers() {
		switch symbol := t.Symbol.(type) {
		case *ir.Var:
			if t.Value == v {
				return symbol
			}
		case *ir.Stream:
			if t.Value == v {
				return symbol.Var
			}
		}
	}
	return nil
}

func describe(b memory.Buffer) string {
	switch {
	case b.Var != nil:
		return b.Var.Name + " " + b.Var.Type.String()
	case b.Value == nil:
		return ""
	case b.Pad:
		return "landing pad " + b.Value.Type.String()
	case loadedFrom(b.Value) != nil:
		return loadedFrom(b.Value).Name + " " + b.Value.Type.String()
	case b.Value.Name == "" && b.Value.Def != nil:
		return b.Value.Def.Kind.String() + " " + b.Value.Type.String()
	}
	return b.Value.Name + " " + b.Value.Type.String()
}
