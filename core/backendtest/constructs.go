package backendtest

import (
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/target"
	"github.com/passmgr/passmgr/core/tensor"
)

type construct struct {
	name  string
	build func(p *program)
}

var constructs = []construct{
	{"streams", streams},
	{"variables", variables},
	{"weights", weights},
	{"rows", rows},
	{"calls", calls},
	{"loops", loops},
	{"custom", custom},
	{"pipeline", pipeline},
	{"remote", remote},
	{"exchange", exchange},
	{"io_tiles", ioTiles},
	{"code", code},
	{"replicas", replicas},
	{"clock", clock},
}

func f32(shape ...int) *ir.Type { return ir.TypeOf(tensor.F32, shape...) }

func index(b *ir.Builder, i int) *ir.Value { return b.Const(tensor.Scalar(tensor.U32, float64(i))) }

func param(b *ir.Builder, t *ir.Type) *ir.Value { return b.Func.AddParam(t, b.Place) }

// streams checks that transfers keep their order, and that a part is what moves.
func streams(p *program) {
	in, out := p.Module.AddInput("x", f32(2, 6)), p.Module.AddOutput("x", f32(6, 2))
	in.Parts, in.Axis, out.Parts = 3, 1, 3
	first, second, third := p.Load(in), p.Load(in), p.Load(in)
	for _, x := range []*ir.Value{third, first, second} {
		p.Store(out, x)
	}
}

// variables checks that a copy outlives a write, and that sums start at zero and last between runs.
func variables(p *program) {
	w, sum := p.Module.AddVar("w", ir.Weight, f32(2, 3)), p.Module.AddVar("sum", ir.Accumulator, f32(2, 3))
	x := input(p.Builder, "x", w.Type)
	old := p.Copy(p.Read(w), p.Place)
	p.Write(w, p.Mul(p.Add(p.Read(w), x), x))
	p.Accumulate(sum, old)
	p.Accumulate(sum, p.Cast(x, tensor.F16))
	output(p.Builder, "old", old)
	output(p.Builder, "sum", p.Reshape(p.Read(sum), 6))
	p.Write(w, p.Reshape(p.Transpose(p.Read(w), 1, 0), 2, 3))
}

// weights checks matrices that are only read, which a backend may store in an order of its own.
func weights(p *program) {
	m, x := p.Module, input(p.Builder, "x", f32(3, 32))
	plain, turned, tied := m.AddVar("plain", ir.Weight, f32(32, 48)), m.AddVar("turned", ir.Weight, f32(32, 48)), m.AddVar("tied", ir.Weight, f32(32, 32))
	x = p.MatMulT(p.MatMul(x, p.Read(plain)), p.Read(turned), false, true)
	output(p.Builder, "y", p.MatMulT(p.MatMul(x, p.Read(tied)), p.Read(tied), false, true))
}

func rows(p *program) {
	ring := p.Module.AddVar("ring", ir.Stash, f32(3, 4))
	for i, name := range []string{"a", "b", "c"} {
		p.WriteRow(ring, input(p.Builder, name, f32(4)), index(p.Builder, 2-i))
	}
	kept := p.ReadRow(ring, index(p.Builder, 1))
	p.WriteRow(ring, p.Add(kept, kept), index(p.Builder, 1))
	output(p.Builder, "kept", kept)
	output(p.Builder, "ring", p.Read(ring))
}

// calls checks nesting, and results that are arguments or are returned twice.
func calls(p *program) {
	inner, outer := p.function("inner"), p.function("outer")
	a, b := param(inner, f32(5)), param(inner, f32(5))
	difference := inner.Sub(a, b)
	inner.Return(difference, a, difference)
	x := param(outer, f32(5))
	first := outer.Call(inner.Func, x, outer.Mul(x, x))
	outer.Return(outer.Call(inner.Func, first[1], first[2])[0], first[0])

	y := input(p.Builder, "x", f32(5))
	once := p.Call(outer.Func, y)
	twice := p.Call(outer.Func, once[1])
	output(p.Builder, "y", p.Concat(0, y, once[0], once[1], twice[0], twice[1]))
}

// loops checks carried values that trade places, invariants, nesting, and no trips at all.
func loops(p *program) {
	inner, outer := p.function("inner"), p.function("outer")
	a, b, c, by := param(inner, f32(4)), param(inner, f32(4)), param(inner, f32(4)), param(inner, f32(4))
	output(inner, "trip", c)
	inner.Return(b, a, inner.Add(inner.Mul(c, by), inner.Mul(a, input(inner, "fresh", f32(4)))))
	x, y := param(outer, f32(4)), param(outer, f32(4))
	outer.Return(outer.Repeat(3, inner.Func, x, y, x, y)[2])

	first, second := input(p.Builder, "first", f32(4)), input(p.Builder, "second", f32(4))
	output(p.Builder, "none", p.Repeat(0, outer.Func, first, second)[0])
	output(p.Builder, "two", p.Repeat(2, outer.Func, first, second)[0])
	output(p.Builder, "first", first)
}

func custom(p *program) {
	square := p.function("square")
	x := param(square, f32(4))
	square.Return(square.Mul(x, x))
	output(p.Builder, "y", p.Custom("backendtest.square", square.Func, input(p.Builder, "x", f32(4)))[0])
}

// pipeline runs two stages on two IPUs. Filling it copies data that nothing has written yet.
func pipeline(p *program) {
	p.target.IPUs = 2
	m, second := p.Module, ir.Place{IPU: 1}
	sent, back, received := m.AddVar("sent", ir.Scratch, f32(2, 4)), m.AddVar("back", ir.Scratch, f32(2, 4)), m.AddVar("received", ir.Scratch, f32(2, 4))
	w, returned := m.AddVar("w", ir.Weight, f32(4, 4)), m.AddVar("returned", ir.Scratch, f32(2, 4))
	received.Place, back.Place, w.Place = second, second, second

	front, rear, copies, cycle := p.function("front"), p.function("rear"), p.function("copies"), p.function("cycle")
	front.Write(sent, front.Scale(input(front, "x", f32(2, 4)), 2))
	rear.Write(back, rear.MatMul(rear.Read(received), rear.Read(w)))
	output(rear, "y", rear.Read(back))
	moved := copies.CopyAll([]*ir.Value{copies.Read(sent), copies.Read(back)}, []ir.Place{second, {}})
	copies.Write(received, moved[0])
	copies.Write(returned, moved[1])
	for _, stage := range []*ir.Builder{front, rear, copies} {
		cycle.Call(stage.Func)
	}
	output(cycle, "returned", cycle.Read(returned))

	p.Call(front.Func)
	p.Call(copies.Func)
	p.Repeat(3, cycle.Func)
	p.Call(rear.Func)
}

func (p *program) remoteWeight(name string, t *ir.Type) *ir.Var {
	v := p.Module.AddVar(name, ir.Weight, t)
	v.Remote = true
	return v
}

func remote(p *program) {
	w := p.remoteWeight("w", f32(3, 4))
	row := p.LoadRow(w, index(p.Builder, 2))
	p.StoreRow(w, p.Add(row, input(p.Builder, "x", f32(4))), index(p.Builder, 0))
	whole := p.Load(w)
	p.Store(w, p.Mul(whole, row))
	output(p.Builder, "whole", whole)
}

// exchange has a segment that loads and stores one buffer, and then one that reuses the pads.
func exchange(p *program) {
	w, in, out := p.remoteWeight("w", f32(3, 4)), p.Module.AddInput("in", f32(4)), p.Module.AddOutput("out", f32(4))
	x := input(p.Builder, "x", f32(4))
	for i := range 2 {
		loaded := p.Transfer(
			ir.Transfer{Symbol: w, Row: index(p.Builder, i)},
			ir.Transfer{Symbol: w, Store: true, Value: x, Row: index(p.Builder, i+1)},
			ir.Transfer{Symbol: out, Store: true, Value: x},
			ir.Transfer{Symbol: in},
		).Results
		x = p.Sub(loaded[0], loaded[1])
	}
	p.Store(out, x)
}

func ioTiles(p *program) {
	p.target.IOTiles = target.MinIOTiles
	io := ir.Place{IO: true}
	p.Place = io
	x := p.Copy(input(p.Builder, "x", f32(8)), ir.Place{})
	output(p.Builder, "y", p.Copy(p.Mul(x, x), io))
}

func code(p *program) {
	double := p.function("double")
	x := param(double, f32(4))
	double.Return(double.Add(x, x))
	p.Transfer(ir.Transfer{Symbol: double.Func})
	output(p.Builder, "y", p.Call(double.Func, input(p.Builder, "x", f32(4)))[0])
}

// replicas has a tensor that does not divide among them, and a weight that is sharded.
func replicas(p *program) {
	p.target.Replicas, p.Module.Batch.Replicas = 4, 4
	x := input(p.Builder, "x", f32(3, 3))
	w := p.Module.AddVar("w", ir.Weight, x.Type.Shard(4))
	w.Whole = x.Type
	p.Accumulate(w, p.ReduceScatter(x))
	output(p.Builder, "gathered", p.AllGather(p.Read(w)))
	output(p.Builder, "sum", p.AllReduce(x))
	output(p.Builder, "index", p.ReplicaIndex())
}

func clock(p *program) {
	x := input(p.Builder, "x", f32(16, 16))
	before := p.Reshape(p.Clock(), 1, 2)
	p.Keep(p.MatMul(x, x))
	output(p.Builder, "cycles", p.Concat(0, before, p.Reshape(p.Clock(), 1, 2))).Purpose = ir.Cycles
}
