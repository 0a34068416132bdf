package ir

import (
	"slices"

	"github.com/passmgr/passmgr/core/tensor"
)

// Apply appends an op that takes no attributes, such as [Exp] or [Max].
func (b *Builder) Apply(kind Kind, args ...*Value) *Value { return b.Emit(kind, Attrs{}, args...) }

// Add returns x + y.
func (b *Builder) Add(x, y *Value) *Value { return b.Apply(Add, x, y) }

// Sub returns x - y.
func (b *Builder) Sub(x, y *Value) *Value { return b.Apply(Sub, x, y) }

// Mul returns x * y.
func (b *Builder) Mul(x, y *Value) *Value { return b.Apply(Mul, x, y) }

// Div returns x / y.
func (b *Builder) Div(x, y *Value) *Value { return b.Apply(Div, x, y) }

// Scale returns x times a number.
func (b *Builder) Scale(x *Value, by float64) *Value { return b.Mul(x, b.Scalar(x, by)) }

// Offset returns x plus a number.
func (b *Builder) Offset(x *Value, by float64) *Value { return b.Add(x, b.Scalar(x, by)) }

// Select returns x where cond is true, and y elsewhere.
func (b *Builder) Select(cond, x, y *Value) *Value { return b.Apply(Select, cond, x, y) }

// Cast converts x as [tensor.Tensor.Convert] does. It returns x itself if that has the dtype.
func (b *Builder) Cast(x *Value, dtype tensor.DType) *Value {
	if x.Type.DType == dtype {
		return x
	}
	return b.EmitAs(x.Type.WithDType(dtype), Cast, Attrs{}, x)
}

// Reduce combines x's entries along the axes, which stay, with length 1.
// It returns x itself if there are none.
func (b *Builder) Reduce(combine string, x *Value, axes ...int) *Value {
	if len(axes) == 0 {
		return x
	}
	sorted := make([]int, len(axes))
	for i, axis := range axes {
		sorted[i] = x.Type.Axis(axis)
	}
	slices.Sort(sorted)
	return b.Emit(Reduce, AttrAxes.With(AttrCombine.Is(combine), sorted), x)
}

// Sum is Reduce with [CombineSum].
func (b *Builder) Sum(x *Value, axes ...int) *Value { return b.Reduce(CombineSum, x, axes...) }

// Mean is Sum divided by the number of entries. Narrow floats are summed as f32.
func (b *Builder) Mean(x *Value, axes ...int) *Value {
	count := 1
	for _, axis := range axes {
		count *= x.Type.Dim(axis)
	}
	sum := b.Sum(b.widen(x), axes...)
	return b.Cast(b.Div(sum, b.Scalar(sum, float64(count))), x.Type.DType)
}

func (b *Builder) widen(x *Value) *Value {
	if x.Type.DType == tensor.F16 || x.Type.DType == tensor.BF16 {
		return b.Cast(x, tensor.F32)
	}
	return x
}

// ArgSort returns the i64 positions that sort x along axis. Equal entries keep their order.
func (b *Builder) ArgSort(x *Value, axis int, descending bool) *Value {
	return b.Emit(ArgSort, flag(along(x, axis), AttrDescending, descending), x)
}

// MatMul multiplies the matrices in the last two axes. The other axes broadcast.
func (b *Builder) MatMul(x, y *Value) *Value { return b.MatMulT(x, y, false, false) }

// MatMulT is MatMul with either operand's matrices transposed first.
func (b *Builder) MatMulT(x, y *Value, transposeX, transposeY bool) *Value {
	return b.Emit(MatMul, flag(flag(Attrs{}, AttrTransposeA, transposeX), AttrTransposeB, transposeY), x, y)
}

// Conv correlates x [N, C, spatial...] with w [M, C/groups, kernel...].
func (b *Builder) Conv(x, w *Value, window Window, groups int) *Value {
	return b.Emit(Conv, AttrGroups.With(window.attrs(x.Type.Rank()), groups), x, w)
}

// ConvTranspose returns the gradient of Conv's x, which has the given shape,
// from the gradient g of its result.
func (b *Builder) ConvTranspose(g, w *Value, window Window, groups int, shape []int) *Value {
	return b.EmitAs(g.Type.WithShape(shape...), ConvTranspose, AttrGroups.With(window.attrs(len(shape)), groups), g, w)
}

// ConvWeights returns the gradient of Conv's w, which has the given shape,
// from the gradient g of its result.
func (b *Builder) ConvWeights(x, g *Value, window Window, groups int, shape []int) *Value {
	return b.EmitAs(g.Type.WithShape(shape...), ConvWeights, AttrGroups.With(window.attrs(len(shape)), groups), x, g)
}

// Pool takes the maximum or the sum of each window of x [N, C, spatial...].
// Padding takes no part.
func (b *Builder) Pool(combine string, x *Value, size []int, window Window) *Value {
	return b.Emit(Pool, window.attrs(x.Type.Rank()).And(AttrCombine.Is(combine), AttrWindow.Is(size)), x)
}

// PoolGrad returns the gradient of Pool's x from the gradient g of its result.
// Of equal maxima, the first gets it.
func (b *Builder) PoolGrad(combine string, x, g *Value, size []int, window Window) *Value {
	return b.Emit(PoolGrad, window.attrs(x.Type.Rank()).And(AttrCombine.Is(combine), AttrWindow.Is(size)), x, g)
}

// Gelu returns the Gaussian error linear unit of x, exact or in its tanh approximation.
func (b *Builder) Gelu(x *Value, approximate bool) *Value {
	return b.Emit(Gelu, flag(Attrs{}, AttrApproximate, approximate), x)
}

// Softmax returns exp(x) divided by its sum along axis.
func (b *Builder) Softmax(x *Value, axis int) *Value { return b.Emit(Softmax, along(x, axis), x) }

// LogSoftmax returns the logarithm of Softmax.
func (b *Builder) LogSoftmax(x *Value, axis int) *Value { return b.Emit(LogSoftmax, along(x, axis), x) }

// Normalize returns (x - mean) / sqrt(variance + eps), taken over axis and all later axes.
func (b *Builder) Normalize(x *Value, axis int, eps float64) *Value {
	return b.Emit(Normalize, AttrEps.With(along(x, axis), eps), x)
}

func along(x *Value, axis int) Attrs { return AttrAxis.Is(x.Type.Axis(axis)) }

// flag leaves a false value out, so that equal ops have equal attributes.
func flag(a Attrs, key Key[bool], value bool) Attrs {
	if value {
		return key.With(a, true)
	}
	return a
}
