package lower

import (
	"math"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/tensor"
)

// DTypes are the element types that a module may have.
var DTypes = []tensor.DType{
	tensor.Bool, tensor.I8, tensor.I16, tensor.I32, tensor.I64, tensor.U8, tensor.U16, tensor.U32, tensor.F16, tensor.F32,
}

// Held returns the type in which the device holds elements of one of the [DTypes].
func Held(dtype tensor.DType) tensor.DType {
	if dtype == tensor.I64 {
		return tensor.I32
	}
	return dtype
}

// Narrow returns t as the device holds it, or an error if a value does not fit.
func Narrow(t *tensor.Tensor) (*tensor.Tensor, *diag.Error) {
	if t.DType != tensor.I64 {
		return t, nil
	}
	for i := range t.Len() {
		if x := t.Int(i); x != int64(int32(x)) {
			return nil, diag.Input("the int64 value %d does not fit in the 32 bits that an IPU holds it in", x).Hint(keepSmall)
		}
	}
	return t.Convert(tensor.I32), nil
}

const keepSmall = "keep int64 values from -2147483648 to 2147483647, or use --backend model"

func (l *lowerer) held(dtype tensor.DType) tensor.DType {
	if dtype == tensor.BF16 || dtype == tensor.F64 || dtype == tensor.U64 {
		l.refuse(diag.Input("an IPU has no %v", dtype).Hint("export the model with float32, float16 or int32 in its place, or use --backend model"))
	}
	return Held(dtype)
}

// widened returns the type that PopLibs computes with: it has almost no codelets for small integers.
func widened(dtype tensor.DType) tensor.DType {
	switch {
	case dtype.IsUnsigned():
		return tensor.U32
	case dtype.IsInt():
		return tensor.I32
	}
	return dtype
}

// limits returns the least and the greatest value of a type.
func limits(dtype tensor.DType) (lo, hi float64) {
	switch bits := 8 * dtype.Size(); {
	case dtype == tensor.Bool:
		return 0, 1
	case dtype.IsFloat():
		return math.Inf(-1), math.Inf(1)
	case dtype.IsUnsigned():
		return 0, math.Ldexp(1, bits) - 1
	default:
		return -math.Ldexp(1, bits-1), math.Ldexp(1, bits-1) - 1
	}
}

// cast converts x to a type that the device has.
func (l *lowerer) cast(x *view, to tensor.DType) *view {
	switch {
	case x.dtype == to:
		return x
	case x.empty():
		return &view{dtype: to, shape: x.shape}
	case x.known != nil && !(x.dtype.IsFloat() && to == tensor.F16): // which may overflow, as the device's modes decide
		return l.full(to, x.known.Convert(to).Float(0), x.shape...)
	case to == tensor.Bool:
		x = l.cast(x, widened(x.dtype))
		return l.mapTo(to, apply("ne", first, literal(x.dtype, 0)), x)
	case x.dtype.IsInt() && to.IsInt() && x.dtype.Size() == to.Size():
		v := *x
		v.dtype = to
		return l.define(&v, "reinterpret", x, to)
	}
	result := l.like(x, to)
	l.do("cast", x, result)
	return result
}
