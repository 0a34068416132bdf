package ir

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/passmgr/passmgr/core/tensor"
)

// Limits on a type, which keep every size in bytes far from overflow.
const (
	MaxRank     = 32
	MaxElements = 1 << 44
)

// Type is an element type and a static shape. Types come only from [TypeOf]
// and are never modified, so equal types are the same pointer.
type Type struct {
	DType tensor.DType
	Shape []int
	count int
}

var types = struct {
	sync.RWMutex
	byKey map[string]*Type
}{byKey: map[string]*Type{}}

// TypeOf returns the type with the given elements and shape. One that is past
// the limits fails as a [Builder] does.
func TypeOf(dtype tensor.DType, shape ...int) *Type {
	key := append(make([]byte, 0, 64), byte(dtype))
	for _, d := range shape {
		key = binary.AppendVarint(key, int64(d))
	}
	types.RLock()
	t := types.byKey[string(key)]
	types.RUnlock()
	if t != nil {
		return t
	}
	t = newType(dtype, append([]int{}, shape...))
	types.Lock()
	defer types.Unlock()
	if first := types.byKey[string(key)]; first != nil {
		return first
	}
	types.byKey[string(key)] = t
	return t
}

func newType(dtype tensor.DType, shape []int) *Type {
	if !dtype.Valid() {
		fail("%v is not an element type", dtype)
	}
	if len(shape) > MaxRank {
		fail("rank %d is above the limit of %d", len(shape), MaxRank)
	}
	bound := 1
	for _, d := range shape {
		if d < 0 {
			fail("shape %v has a negative dimension", shape)
		}
		if d > MaxElements/bound {
			fail("shape %v is above the limit of %d elements", shape, MaxElements)
		}
		bound *= max(d, 1)
	}
	return &Type{dtype, slices.Clip(shape), tensor.Count(shape)}
}

// Rank returns the number of axes.
func (t *Type) Rank() int { return len(t.Shape) }

// Len returns the number of elements.
func (t *Type) Len() int { return t.count }

// Size returns the number of bytes.
func (t *Type) Size() int { return t.count * t.DType.Size() }

// Axis returns axis counted from the front. A negative one counts from the back.
func (t *Type) Axis(axis int) int {
	if axis < -t.Rank() || axis >= t.Rank() {
		fail("%v has no axis %d", t, axis)
	}
	return (axis + t.Rank()) % t.Rank()
}

// Dim returns the length of an axis, which may be negative.
func (t *Type) Dim(axis int) int { return t.Shape[t.Axis(axis)] }

// WithDim returns t with another length on one axis.
func (t *Type) WithDim(axis, length int) *Type {
	shape := append(make([]int, 0, 8), t.Shape...)
	shape[t.Axis(axis)] = length
	return TypeOf(t.DType, shape...)
}

// WithShape returns t's elements in another shape.
func (t *Type) WithShape(shape ...int) *Type { return TypeOf(t.DType, shape...) }

// WithDType returns t's shape with other elements.
func (t *Type) WithDType(dtype tensor.DType) *Type {
	if dtype == t.DType {
		return t
	}
	return TypeOf(dtype, t.Shape...)
}

func (t *Type) String() string { return tensor.TypeString(t.DType, t.Shape) }
