package order

import (
	"slices"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/schedule"
)

// A memory says how many bytes a module's functions keep live.
type memory struct {
	variables []int64              // by IPU
	peaks     map[*ir.Func][]int64 // by IPU: the most that a call holds besides variables and arguments
}

func newMemory(m *ir.Module) *memory {
	memory := &memory{peaks: map[*ir.Func][]int64{}}
	for _, v := range m.Vars {
		if !v.Remote {
			memory.variables = add(memory.variables, v.Place.IPU, v.Type.Size())
		}
	}
	return memory
}

func add(byIPU []int64, ipu, bytes int) []int64 {
	for len(byIPU) <= ipu {
		byIPU = append(byIPU, 0)
	}
	byIPU[ipu] += int64(bytes)
	return byIPU
}

// resident returns what is live throughout f, by IPU.
func (m *memory) resident(f *ir.Func) []int64 {
	bytes := slices.Clone(m.variables)
	for _, v := range f.Params {
		bytes = add(bytes, v.Place.IPU, v.Type.Size())
	}
	return bytes
}

// A buffer is the memory of one value, of its views, and of results computed over it.
type buffer struct {
	value *ir.Value
	users []schedule.Op
}

// weigh adds f's memory to its graph.
func (m *memory) weigh(g *schedule.Graph, f *ir.Func) {
	for ipu, bytes := range m.resident(f) {
		g.Resident(bytes, ipu)
	}
	for _, b := range buffers(f) {
		g.Alloc(int64(b.value.Type.Size()), b.value.Place.IPU, b.users...)
	}
	for i, op := range f.Ops {
		if !op.Kind.Is(ir.Calls) {
			continue
		}
		inside := slices.Clone(m.peak(op.Callee()))
		for _, v := range op.Results {
			inside = add(inside, v.Place.IPU, -v.Type.Size()) // counted as the caller's
		}
		for ipu, bytes := range inside {
			g.Alloc(max(bytes, 0), ipu, schedule.Op(i))
		}
	}
}

func buffers(f *ir.Func) []buffer {
	const usual = 3
	lastReader := lastReaders(f)
	list, room := make([]buffer, 0, len(f.Ops)), make([]schedule.Op, usual*f.ValueIDs())
	of := make([]int32, f.ValueIDs()) // 1 + the index of each value's buffer; 0 for what is resident
	use := func(v *ir.Value, op int) {
		if n := of[v.ID]; n > 0 {
			list[n-1].users = append(list[n-1].users, schedule.Op(op))
		}
	}
	for i, op := range f.Ops {
		for _, v := range op.Args {
			use(v, i)
		}
		switch {
		case op.Kind == ir.Reshape:
			of[op.Result().ID] = of[op.Args[0].ID]
			continue
		case op.Kind == ir.Read && op.Row() == nil:
			continue
		case op.Kind.Is(ir.InPlace):
			if v := overwritten(op, of, lastReader); v != nil {
				of[op.Result().ID] = of[v.ID]
				continue
			}
		}
		for _, v := range op.Results {
			list, room = append(list, buffer{v, append(room[:0:usual], schedule.Op(i))}), room[usual:]
			of[v.ID] = int32(len(list))
		}
	}
	for _, v := range f.Results {
		use(v, len(f.Ops))
	}
	return list
}

// overwritten returns the argument that op can put its result over in every order, or nil.
func overwritten(op *ir.Op, buffer []int32, lastReader func(*ir.Value) *ir.Op) *ir.Value {
	result, args := op.Result().Type, op.Args
	if op.Kind == ir.DynamicUpdate {
		args = args[:1]
	}
	for _, v := range args {
		if buffer[v.ID] > 0 && v.Type.Size() == result.Size() && slices.Equal(v.Type.Shape, result.Shape) && lastReader(v) == op {
			return v
		}
	}
	return nil
}

// lastReaders returns a function that gives the op that is sure to be the last to read a value or
// its views, since each earlier reader feeds the next, or nil if that depends on the order.
func lastReaders(f *ir.Func) func(*ir.Value) *ir.Op {
	last, unsure := make([]*ir.Op, f.ValueIDs()), make([]bool, f.ValueIDs())
	base := make([]*ir.Value, f.ValueIDs()) // Value.Base takes time in the length of a chain of reshapes
	for _, v := range f.Params {
		base[v.ID] = v
	}
	for _, op := range f.Ops {
		if op.Kind == ir.Reshape {
			base[op.Result().ID] = base[op.Args[0].ID]
			continue
		}
		for _, v := range op.Results {
			base[v.ID] = v
		}
		for _, v := range op.Args {
			id := base[v.ID].ID
			if earlier := last[id]; earlier != nil && earlier != op && !unsure[id] {
				const nearby = 4 // arguments worth a look; ops with more are never in place
				unsure[id] = !slices.ContainsFunc(op.Args[:min(len(op.Args), nearby)], func(a *ir.Value) bool { return base[a.ID].Def == earlier })
			}
			last[id] = op
		}
	}
	for _, v := range f.Results {
		unsure[base[v.ID].ID] = true
	}
	return func(v *ir.Value) *ir.Op {
		if id := base[v.ID].ID; !unsure[id] {
			return last[id]
		}
		return nil
	}
}

// peak returns the most that a call of f holds besides variables and arguments, by IPU.
func (m *memory) peak(f *ir.Func) []int64 {
	if _, ok := m.peaks[f]; !ok {
		m.peaks[f] = nil
		g := newGraph(f)
		m.weigh(g, f)
		// A function too large to measure is reported when it is itself ordered.
		if byIPU, err := measure(g); err == nil {
			m.remember(f, byIPU)
		}
	}
	return m.peaks[f]
}

func (m *memory) remember(f *ir.Func, byIPU []schedule.Memory) {
	peaks := make([]int64, len(byIPU))
	for ipu := range peaks {
		peaks[ipu] = int64(byIPU[ipu].Peak)
	}
	for ipu, bytes := range m.resident(f) {
		peaks[ipu] -= bytes
	}
	m.peaks[f] = peaks
}

// measure returns g's liveness with its ops in the order of their numbers.
func measure(g *schedule.Graph) ([]schedule.Memory, error) {
	order := make([]schedule.Op, g.Len())
	for i := range order {
		order[i] = schedule.Op(i)
	}
	result, err := g.Measure(order)
	if err != nil {
		return nil, err
	}
	return result.Memory, nil
}
