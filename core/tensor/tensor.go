// Package tensor holds dense arrays of numbers, and references to arrays in files.
package tensor

import (
	"fmt"
	"slices"
	"unsafe"
)

// Tensor is a dense little-endian array in C order.
type Tensor struct {
	DType DType
	Shape []int // shared, so never modified
	Bytes []byte
}

// Element is a Go type that a tensor's bytes can be viewed as.
// F16 and BF16 are viewed as their uint16 bit patterns.
type Element interface {
	bool | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

// Count returns the number of elements in a tensor of the given shape.
func Count(shape []int) int {
	n := 1
	for _, d := range shape {
		n *= d
	}
	return n
}

// New returns a tensor of zeros.
func New(dtype DType, shape ...int) *Tensor {
	size := Count(shape) * dtype.Size()
	words := make([]uint64, (size+7)/8) // aligned for every element type
	return &Tensor{dtype, slices.Clone(shape), asBytes(words)[:size]}
}

// Of returns a tensor that shares values. With no shape it is a vector.
func Of[T Element](values []T, shape ...int) *Tensor {
	if len(shape) == 0 {
		shape = []int{len(values)}
	}
	return (&Tensor{dtypeOf[T](), []int{len(values)}, asBytes(values)}).Reshape(shape...)
}

// Scalar returns a tensor of rank 0 that holds value, converted to dtype.
func Scalar(dtype DType, value float64) *Tensor {
	t := New(dtype)
	t.SetFloat(0, value)
	return t
}

// Values returns t's elements, without copying. T must be as wide as t's elements.
func Values[T Element](t *Tensor) []T {
	var zero T
	if int(unsafe.Sizeof(zero)) != t.DType.Size() {
		panic(fmt.Sprintf("tensor: %v viewed as %T", t.String(), zero))
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(t.Bytes))), len(t.Bytes)/t.DType.Size())
}

// Len returns the number of elements.
func (t *Tensor) Len() int { return len(t.Bytes) / t.DType.Size() }

// Reshape returns a view of t with another shape of the same size.
func (t *Tensor) Reshape(shape ...int) *Tensor {
	if Count(shape) != t.Len() {
		panic(fmt.Sprintf("tensor: %v reshaped to %v", t, shape))
	}
	return &Tensor{t.DType, slices.Clone(shape), t.Bytes}
}

// Rows returns a view of entries lo to hi-1 of axis 0.
func (t *Tensor) Rows(lo, hi int) *Tensor {
	row := Count(t.Shape[1:]) * t.DType.Size()
	return &Tensor{t.DType, append([]int{hi - lo}, t.Shape[1:]...), t.Bytes[lo*row : hi*row : hi*row]}
}

// Clone returns a copy of t.
func (t *Tensor) Clone() *Tensor {
	c := New(t.DType, t.Shape...)
	copy(c.Bytes, t.Bytes)
	return c
}

// String returns t's type, such as "f32[2,3]".
func (t *Tensor) String() string { return TypeString(t.DType, t.Shape) }

// TypeString formats a type the way the text IR does, such as "f32[2,3]".
func TypeString(dtype DType, shape []int) string {
	s := append([]byte(dtype.String()), '[')
	for i, d := range shape {
		if i > 0 {
			s = append(s, ',')
		}
		s = fmt.Append(s, d)
	}
	return string(append(s, ']'))
}

func asBytes[T Element](values []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(zero)))
}

func dtypeOf[T Element]() DType {
	switch any(*new(T)).(type) {
	case bool:
		return Bool
	case int8:
		return I8
	case int16:
		return I16
	case int32:
		return I32
	case int64:
		return I64
	case uint8:
		return U8
	case uint16:
		return U16
	case uint32:
		return U32
	case uint64:
		return U64
	case float32:
		return F32
	}
	return F64
}
