package lower

import (
	"math"
	"slices"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/tensor"
)

// This file finds single ops that exporters spell as several. Each match is an
// identity of real numbers; the constants must be right to their last bit.

// restoreLeadingAxes matches reshape(swap(reshape(x))), where the reshapes only
// flatten and restore the axes ahead of the matrices. It returns swap(x), or nil.
func restoreLeadingAxes(swapped *expr, shape []int) *expr {
	if !swapped.isSwap() || !swapped.args[0].is(ir.Reshape) {
		return nil
	}
	flat, x := swapped.args[0], swapped.args[0].args[0]
	if x.rank() < 2 || x.dim(-1) != flat.dim(-1) || x.dim(-2) != flat.dim(-2) ||
		!slices.Equal(shape, slices.Concat(x.shape[:x.rank()-2], []int{x.dim(-1), x.dim(-2)})) {
		return nil
	}
	return x.swap()
}

// multiply returns a*b, as a GELU if that is what it completes.
func multiply(a, b *expr) *expr {
	y := a.mul(b)
	terms := factors(y)
	if len(terms) != 3 {
		return y
	}
	for _, term := range terms {
		curve := term.besides(ir.Add, 1)
		if curve == nil {
			continue
		}
		for _, x := range terms {
			if rest, ok := without(terms, term, x); ok && rest[0].isAbout(0.5) && x.hasShape(y.shape) {
				switch {
				case curve.is(ir.Erf) && curve.args[0].isScaled(x, 1/math.Sqrt2):
					return x.gelu(false)
				case curve.is(ir.Tanh) && isGeluCubic(curve.args[0], x):
					return x.gelu(true)
				}
			}
		}
	}
	return y
}

// isGeluCubic reports whether y is sqrt(2/π) * (x + 0.044715 x³).
func isGeluCubic(y, x *expr) bool {
	inner := y.besides(ir.Mul, math.Sqrt(2/math.Pi))
	if inner == nil || !inner.is(ir.Add) {
		return false
	}
	cube, ok := without(inner.args, x)
	if !ok {
		return false
	}
	rest, ok := without(factors(cube[0]), x, x, x)
	return ok && len(rest) == 1 && rest[0].isAbout(0.044715)
}

// factors returns the terms of a short product.
func factors(x *expr) []*expr {
	terms := []*expr{x}
	for len(terms) <= 4 {
		i := slices.IndexFunc(terms, func(t *expr) bool { return t.is(ir.Mul) })
		if i < 0 {
			break
		}
		terms = slices.Replace(terms, i, i+1, terms[i].args...)
	}
	return terms
}

// without removes one occurrence of each of items from a copy of list, and reports whether all were there.
func without(list []*expr, items ...*expr) ([]*expr, bool) {
	list = slices.Clone(list)
	for _, item := range items {
		i := slices.Index(list, item)
		if i < 0 {
			return nil, false
		}
		list = slices.Delete(list, i, i+1)
	}
	return list, true
}

// besides returns the other operand if x is an op of a commuting kind on the number v, and otherwise nil.
func (x *expr) besides(kind ir.Kind, v float64) *expr {
	if x.is(kind) {
		for i, operand := range x.args {
			if operand.isAbout(v) {
				return x.args[1-i]
			}
		}
	}
	return nil
}

// isScaled reports whether x is base times a factor, or base divided by its reciprocal.
func (x *expr) isScaled(base *expr, factor float64) bool {
	return x.besides(ir.Mul, factor) == base || x.is(ir.Div) && x.args[0] == base && x.args[1].isAbout(1/factor)
}

// isAbout reports whether x is v, rounded to x's type.
func (x *expr) isAbout(v float64) bool {
	return x.dtype.IsFloat() && x.isConstant() && x.equals(tensor.Scalar(x.dtype, v).Float(0))
}

// divide returns a/b, as a normalization if it is (x - mean) / sqrt(variance + eps)
// over the last axes, which is how layer norm was exported before opset 17.
func divide(a, b *expr) *expr {
	if !a.is(ir.Sub) || !b.is(ir.Sqrt) || !b.args[0].is(ir.Add) {
		return a.div(b)
	}
	x, axes := meanOperand(a.args[1])
	squares, varianceAxes := meanOperand(b.args[0].args[0])
	eps, known := b.args[0].args[1].uniform()
	if x != a.args[0] || squares == nil || !squares.is(ir.Mul) || squares.args[0] != a || squares.args[1] != a ||
		!known || !slices.Equal(axes, varianceAxes) || axes[0] != x.rank()-len(axes) {
		return a.div(b)
	}
	return x.normalize(axes[0], eps)
}

// meanOperand returns what m is the [expr.mean] of, and over which axes, or nil.
func meanOperand(m *expr) (*expr, []int) {
	half := m.is(ir.Cast) && isHalf(m.dtype)
	if half {
		m = m.args[0]
	}
	if !m.is(ir.Div) || !m.args[0].is(ir.Reduce) || ir.AttrCombine.Of(m.args[0].op.Attrs) != ir.CombineSum {
		return nil, nil
	}
	x, axes := m.args[0].args[0], ir.AttrAxes.Of(m.args[0].op.Attrs)
	if !m.args[1].equals(float64(tensor.Count(permute(x.shape, axes)))) {
		return nil, nil
	}
	if half && x.is(ir.Cast) {
		x = x.args[0]
	}
	return x, axes
}
