package tensor

import (
	"math"

	"github.com/x448/float16"
)

// Float returns element i, in C order, of a tensor of any type.
func (t *Tensor) Float(i int) float64 {
	switch t.DType {
	case F16:
		return float64(float16.Frombits(Values[uint16](t)[i]).Float32())
	case BF16:
		return float64(math.Float32frombits(uint32(Values[uint16](t)[i]) << 16))
	case F32:
		return float64(Values[float32](t)[i])
	case F64:
		return Values[float64](t)[i]
	case U64:
		return float64(Values[uint64](t)[i])
	}
	return float64(t.Int(i))
}

// Int returns element i of a tensor of any type. Fractions are dropped.
func (t *Tensor) Int(i int) int64 {
	switch t.DType {
	case Bool, U8:
		return int64(t.Bytes[i])
	case I8:
		return int64(int8(t.Bytes[i]))
	case I16:
		return int64(Values[int16](t)[i])
	case U16:
		return int64(Values[uint16](t)[i])
	case I32:
		return int64(Values[int32](t)[i])
	case U32:
		return int64(Values[uint32](t)[i])
	case I64, U64:
		return Values[int64](t)[i]
	}
	return truncate(t.Float(i))
}

// SetFloat stores x as element i. Floats round to nearest, integers drop the
// fraction, and a bool is true unless x is 0.
func (t *Tensor) SetFloat(i int, x float64) {
	switch {
	case t.DType == F16:
		Values[uint16](t)[i] = float16.Fromfloat32(float32(x)).Bits()
	case t.DType == BF16:
		Values[uint16](t)[i] = bfloat16Bits(float32(x))
	case t.DType == F32:
		Values[float32](t)[i] = float32(x)
	case t.DType == F64:
		Values[float64](t)[i] = x
	case t.DType == Bool:
		Values[bool](t)[i] = x != 0
	case t.DType == U64 && x >= 1<<63:
		Values[uint64](t)[i] = uint64(truncate(x-(1<<63))) + 1<<63
	default:
		t.SetInt(i, truncate(x))
	}
}

// SetInt stores x as element i. Narrower integers keep the low bits.
func (t *Tensor) SetInt(i int, x int64) {
	switch t.DType {
	case I8, U8:
		t.Bytes[i] = byte(x)
	case I16, U16:
		Values[uint16](t)[i] = uint16(x)
	case I32, U32:
		Values[uint32](t)[i] = uint32(x)
	case I64, U64:
		Values[int64](t)[i] = x
	default:
		t.SetFloat(i, float64(x))
	}
}

// Floats returns a copy of every element.
func (t *Tensor) Floats() []float64 {
	values := make([]float64, t.Len())
	for i := range values {
		values[i] = t.Float(i)
	}
	return values
}

// Ints returns a copy of every element.
func (t *Tensor) Ints() []int {
	values := make([]int, t.Len())
	for i := range values {
		values[i] = int(t.Int(i))
	}
	return values
}
