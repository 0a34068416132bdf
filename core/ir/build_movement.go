package ir

import (
	"slices"

	"github.com/passmgr/passmgr/core/tensor"
)

// Const returns a small tensor that is held in the op itself. A large one
// belongs in a [Constant] variable.
func (b *Builder) Const(t *tensor.Tensor) *Value { return b.Emit(Const, AttrValues.Is(t)) }

// Scalar returns a constant of rank 0 with like's dtype and place.
func (b *Builder) Scalar(like *Value, value float64) *Value {
	v := b.Const(tensor.Scalar(like.Type.DType, value))
	v.Place = like.Place
	return v
}

// Full returns a tensor of type t with every element equal to value.
func (b *Builder) Full(t *Type, value float64) *Value {
	return b.Broadcast(b.Const(tensor.Scalar(t.DType, value)), t.Shape...)
}

// Iota returns a tensor of type t in which each element is its position along axis.
func (b *Builder) Iota(t *Type, axis int) *Value { return b.EmitAs(t, Iota, AttrAxis.Is(t.Axis(axis))) }

// Reshape returns a view of x, which takes no memory or time; or x itself if it has the shape.
func (b *Builder) Reshape(x *Value, shape ...int) *Value { return b.toShape(Reshape, x, shape) }

// Broadcast repeats x to fill the shape. It returns x itself if that has the shape.
func (b *Builder) Broadcast(x *Value, shape ...int) *Value { return b.toShape(Broadcast, x, shape) }

func (b *Builder) toShape(kind Kind, x *Value, shape []int) *Value {
	if slices.Equal(x.Type.Shape, shape) {
		return x
	}
	return b.EmitAs(x.Type.WithShape(shape...), kind, Attrs{}, x)
}

// Transpose makes axis perm[i] of x axis i of the result.
func (b *Builder) Transpose(x *Value, perm ...int) *Value {
	return b.Emit(Transpose, AttrPerm.Is(perm), x)
}

// Slice returns entries lo to hi-1 along axis.
func (b *Builder) Slice(x *Value, axis, lo, hi int) *Value { return b.SliceStep(x, axis, lo, hi, 1) }

// SliceStep returns every step-th entry from lo, and below hi, along axis.
func (b *Builder) SliceStep(x *Value, axis, lo, hi, step int) *Value {
	attrs := AttrHi.With(AttrLo.With(along(x, axis), lo), hi)
	if step != 1 {
		AttrStep.Set(&attrs, step)
	}
	return b.Emit(Slice, attrs, x)
}

// Reverse returns x's entries along axis from last to first.
func (b *Builder) Reverse(x *Value, axis int) *Value { return b.Emit(Reverse, along(x, axis), x) }

// Concat joins values along axis. It returns a lone value as it is.
func (b *Builder) Concat(axis int, values ...*Value) *Value {
	switch len(values) {
	case 0:
		fail("concat: there is nothing to join")
	case 1:
		return values[0]
	}
	return b.Emit(Concat, along(values[0], axis), values...)
}

// Pad puts copies of the scalar fill before, after and between the entries of
// each axis. A nil list means none.
func (b *Builder) Pad(x, fill *Value, before, after, interior []int) *Value {
	or := func(list []int) []int {
		if list == nil {
			return make([]int, x.Type.Rank())
		}
		return list
	}
	return b.Emit(Pad, AttrBefore.Is(or(before)).And(AttrAfter.Is(or(after)), AttrInterior.Is(or(interior))), x, fill)
}

// DynamicSlice returns length entries along axis, from the integer scalar start.
func (b *Builder) DynamicSlice(x, start *Value, axis, length int) *Value {
	return b.EmitAs(x.Type.WithDim(axis, length), DynamicSlice, along(x, axis), x, start)
}

// DynamicUpdate returns x with part in place of its entries from start along axis.
func (b *Builder) DynamicUpdate(x, part, start *Value, axis int) *Value {
	return b.Emit(DynamicUpdate, along(x, axis), x, part, start)
}

// Gather picks entries along axis. The first batch axes of x and index pair up,
// and the result's shape is x[:axis] + index[batch:] + x[axis+1:]. A negative
// index counts from the end, and one out of range is an error at run time.
func (b *Builder) Gather(x, index *Value, axis, batch int) *Value {
	return b.Emit(Gather, indexing(x, axis, batch), x, index)
}

// Scatter returns x with updates combined into the entries that Gather would pick.
func (b *Builder) Scatter(combine string, x, index, updates *Value, axis, batch int) *Value {
	return b.Emit(Scatter, AttrCombine.With(indexing(x, axis, batch), combine), x, index, updates)
}

func indexing(x *Value, axis, batch int) Attrs {
	if batch == 0 {
		return along(x, axis)
	}
	return AttrBatch.With(along(x, axis), batch)
}
