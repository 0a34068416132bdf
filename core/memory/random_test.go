package memory_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/memory"
	"github.com/passmgr/passmgr/core/target"
	"github.com/passmgr/passmgr/core/tensor"
)

// generator writes random programs that are dense in views, writes, calls and loops.
type generator struct {
	*rand.Rand
	m     *ir.Module
	b     *ir.Builder
	pool  []*ir.Value
	views map[*ir.Value]*ir.Var
}

func randomModule(seed uint64) *ir.Module {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), m: ir.NewModule()}
	for i := range 6 {
		v := g.m.AddVar(fmt.Sprint("v", i), ir.Weight, g.anyType())
		v.Place, v.Remote = g.anyPlace(), i >= 4
	}
	for i := range 4 {
		g.function(g.m.AddFunc(fmt.Sprint("f", i), ir.RoleNone), g.IntN(4))
	}
	main := g.m.AddFunc("main", ir.RoleNone)
	g.function(main, 0)
	g.m.Entries = []ir.Entry{{Name: ir.EntryMain, Func: main}}
	return g.m
}

func (g *generator) anyType() *ir.Type { return ir.TypeOf(tensor.F32, 2+2*g.IntN(2)) }

func (g *generator) anyPlace() ir.Place { return ir.Place{IPU: g.IntN(5) / 4} }

// like returns a value of the type at the place, preferring recent ones.
func (g *generator) like(t *ir.Type, place ir.Place) *ir.Value {
	for _, v := range slices.Backward(g.pool) {
		if v.Type == t && v.Place == place && g.IntN(3) > 0 {
			return v
		}
	}
	g.b.Place = place
	return g.b.Iota(t, 0)
}

func (g *generator) function(f *ir.Func, params int) {
	g.b, g.pool, g.views = ir.NewBuilder(g.m, f), nil, map[*ir.Value]*ir.Var{}
	for range params {
		g.pool = append(g.pool, f.AddParam(g.anyType(), g.anyPlace()))
	}
	for range g.IntN(25) {
		before := len(f.Ops)
		made := g.op()
		for _, op := range f.Ops[before:] {
			for _, a := range new(ir.Effects).Of(op) {
				g.pool = slices.DeleteFunc(g.pool, func(v *ir.Value) bool { return a.Writes && a.Symbol == g.views[v] })
			}
		}
		g.pool = append(g.pool, made...)
	}
	for _, param := range f.Params[:g.IntN(params+1)] {
		f.Results = append(f.Results, g.like(param.Type, param.Place))
	}
}

func (g *generator) op() []*ir.Value {
	b, x := g.b, g.like(g.anyType(), g.anyPlace())
	v, remote := g.m.Vars[g.IntN(4)], g.m.Vars[4+g.IntN(2)]
	var made *ir.Value
	switch g.IntN(12) {
	case 0, 1:
		made = b.Add(x, g.like(x.Type, x.Place))
	case 2:
		made = b.Reverse(x, 0)
	case 3:
		made = b.Reshape(b.Reshape(x, 2, x.Type.Len()/2), x.Type.Len())
		g.views[made] = g.views[x]
	case 4:
		b.Place = x.Place
		made = b.DynamicUpdate(x, g.like(x.Type.WithShape(2), x.Place), b.Const(tensor.Scalar(tensor.I32, 0)), 0)
	case 5, 6:
		made = b.Read(v)
		g.views[made] = v
	case 7, 8:
		b.Write(v, g.like(v.Type, v.Place))
		return nil
	case 9:
		return b.CopyAll([]*ir.Value{x, x}, []ir.Place{g.anyPlace(), g.anyPlace()})
	case 10:
		store := ir.Transfer{Symbol: remote, Store: true, Value: g.like(remote.Type, remote.Place)}
		return b.Transfer(store, ir.Transfer{Symbol: remote, Place: remote.Place}).Results
	default:
		return g.call()
	}
	return []*ir.Value{made}
}

func (g *generator) call() []*ir.Value {
	if len(g.m.Funcs) == 1 {
		return nil
	}
	f := g.m.Funcs[g.IntN(len(g.m.Funcs)-1)]
	var args []*ir.Value
	for _, param := range f.Params {
		arg := g.like(param.Type, param.Place)
		if slices.ContainsFunc(new(ir.Effects).OfFunc(f), func(a ir.Access) bool { return a.Writes && a.Symbol == g.views[arg] }) {
			arg = g.b.Copy(arg, arg.Place)
		}
		args = append(args, arg)
	}
	if g.IntN(2) == 0 {
		return g.b.Call(f, args...)
	}
	return g.b.Repeat(g.IntN(4), f, args...)
}

// machine runs a program on serial numbers: each computed value gets a new one,
// which is tracked both by the IR's rules and through every byte of the arenas.
// The two disagree as soon as a live buffer is overwritten.
type machine struct {
	*testing.T
	plan   *memory.Plan
	arenas map[ir.Place][]int
	vars   map[*ir.Var]int
	serial int
}

func (m *machine) at(place ir.Place, offset int64, t *ir.Type) []int {
	return m.arenas[place][offset : offset+int64(t.Size())]
}

func (m *machine) fill(cells []int) int {
	m.serial++
	for i := range cells {
		cells[i] = m.serial
	}
	return m.serial
}

func (m *machine) expect(cells []int, serial int, what any) {
	if slices.ContainsFunc(cells, func(c int) bool { return c != serial }) {
		m.Fatalf("%v holds %v, want %d", what, cells, serial)
	}
}

func (m *machine) move(moves []memory.Move) {
	for _, mv := range moves {
		require.True(m, mv.From+mv.Bytes <= mv.To || mv.To+mv.Bytes <= mv.From)
		copy(m.arenas[mv.Place][mv.To:], m.arenas[mv.Place][mv.From:mv.From+mv.Bytes])
	}
}

func (m *machine) run(f *ir.Func, fr *memory.Frame, args []int) (results []int) {
	serials := map[*ir.Value]int{}
	cells := func(v *ir.Value) []int { return m.at(v.Place, fr.Offset(v), v.Type) }
	of := func(values []*ir.Value) (list []int) {
		for _, v := range values {
			m.expect(cells(v), serials[v], v)
			list = append(list, serials[v])
		}
		return list
	}
	for i, param := range f.Params {
		serials[param] = args[i]
	}
	for _, op := range f.Ops {
		in := of(op.Args)
		switch v := op.Var(); op.Kind {
		case ir.Reshape:
			serials[op.Result()] = in[0]
		case ir.Read:
			serials[op.Result()] = m.vars[v]
		case ir.Write:
			copy(m.at(v.Place, m.plan.VarOffset(v), v.Type), cells(op.Args[0]))
			m.vars[v] = in[0]
		case ir.Call, ir.Repeat:
			callee := fr.Call(op)
			m.move(callee.Prologue())
			for range ir.AttrCount.Or(op.Attrs, 1) {
				copy(in, m.run(op.Callee(), callee, in))
				m.move(callee.Epilogue())
			}
			for i, result := range op.Results {
				serials[result] = in[i]
			}
		default:
			for _, result := range op.Results {
				serials[result] = m.fill(cells(result))
			}
			for i, t := range op.Transfers() {
				pad, ok := fr.Pad(op, i)
				require.True(m, ok)
				m.fill(m.at(t.Place, pad, t.Value.Type))
			}
			for i, arg := range op.Args { // arguments outlast the op, but for the overlaps that Frame allows
				inPlace := op.Kind == ir.Add || op.Kind == ir.DynamicUpdate && i == 0
				if !inPlace || fr.Offset(arg) != fr.Offset(op.Result()) {
					of([]*ir.Value{arg})
				}
			}
		}
		of(op.Results)
	}
	return of(f.Results)
}

func TestNoLiveBufferIsOverwritten(t *testing.T) {
	tgt := target.Default()
	tgt.IPUs = 2
	for seed := range uint64(3000) {
		module := randomModule(seed)
		require.NoError(t, module.Verify(), "seed %d", seed)
		plan, err := memory.NewPlan(t.Context(), module, tgt)
		require.NoError(t, err)

		m := &machine{T: t, plan: plan, arenas: map[ir.Place][]int{}, vars: map[*ir.Var]int{}}
		bound := memory.Analyze(module, tgt)
		for _, place := range plan.Places() {
			m.arenas[place] = make([]int, plan.ArenaBytes(place))
			usage := plan.Usage(place)
			require.Equal(t, usage.Peak, usage.Parts.Total())
			require.GreaterOrEqual(t, slices.Min(usage.Parts[:]), int64(0))
			require.LessOrEqual(t, bound.Usage(place).Peak, usage.Peak)
		}
		for _, v := range module.Vars[:4] {
			m.vars[v] = m.fill(m.at(v.Place, plan.VarOffset(v), v.Type))
		}
		main := module.Entry(ir.EntryMain)
		m.run(main, plan.Enter(main), nil)
		for v, serial := range m.vars {
			m.expect(m.at(v.Place, plan.VarOffset(v), v.Type), serial, v)
		}
	}
}
