package lower

import (
	"cmp"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/tensor"
)

// variable returns v's tensor, which is made on first use.
func (l *lowerer) variable(v *ir.Var) *view {
	if l.variables[v] != nil {
		return l.variables[v]
	}
	defer l.at(v.Place)()
	defer func(owner *ir.Var) { l.owner = owner }(l.owner)
	l.owner = v
	t := *l.allocateVariable(v)
	l.shared[v] = &storage{elements: t.len()}
	t.roots = []*storage{l.shared[v]}
	l.variables[v] = &t
	return &t
}

func (l *lowerer) read(op *ir.Op, args []*view) *view {
	whole := l.variable(op.Var())
	if op.Row() == nil {
		return whole
	}
	return l.reshape(l.dynamicSlice(whole, args[0], 0, 1), whole.shape[1:]...)
}

func (l *lowerer) write(op *ir.Op, args []*view) {
	whole := l.variable(op.Var())
	if op.Row() == nil {
		if args[0].id != whole.id { // a load may have landed in it
			l.copy(args[0], whole)
		}
		return
	}
	l.dynamicUpdate(whole, l.reshape(args[0], withDim(whole.shape, 0, 1)...), args[1], 0)
}

func (l *lowerer) accumulate(op *ir.Op, x *view) {
	t, sum := op.Var().Type, l.variable(op.Var())
	if x = l.convert(x, t.DType); x.empty() {
		return
	}
	if t.DType == widened(t.DType) {
		l.mapInPlace(apply("add", first, second), sum, x)
		return
	}
	add := &ir.Op{Kind: ir.Add, Results: []*ir.Value{{Type: t}}}
	l.copy(l.arithmetic(add, []*view{l.duplicate(sum), x}), sum)
}

func (l *lowerer) clock(op *ir.Op) *view {
	l.UsesClock = cmp.Or(l.UsesClock, op)
	return l.create(tensor.U32, []int{2}, "clock")
}
