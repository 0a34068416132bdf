package batchserial

import (
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/tensor"
)

// A cut says what each slice holds of a tensor. The zero cut is the whole of it.
type cut struct {
	form form

	// For the form along, the axis is seen as [outer, slices, rest]. outer is above 1 once
	// a reshape has folded the batch into an axis behind another, as in [sequence × batch].
	axis, outer int
}

type form uint8

const (
	whole   form = iota // the tensor itself, which the slices share
	along               // a run of entries along an axis
	partial             // a term of a sum over the slices
	chained             // the tensor so far: each slice updates what the last one left
	same                // a copy of its own
)

// samples is the cut of an input.
var samples = cut{form: along, axis: 0, outer: 1}

// onAxis returns c moved to an axis that a [ir.Split] names.
func (c cut) onAxis(axis int) cut {
	switch axis {
	case ir.Whole:
		return cut{}
	case ir.Summed:
		return cut{form: partial}
	case ir.Chained:
		return cut{form: chained}
	}
	return cut{along, axis, c.outer}
}

// fits reports whether a tensor of type t can be cut this way into n slices.
func (c cut) fits(t *ir.Type, n int) bool {
	return c.axis < t.Rank() && t.Len() > 0 && t.Dim(c.axis)%(c.outer*n) == 0
}

// part returns the type of one of n slices of t.
func (c cut) part(t *ir.Type, n int) *ir.Type {
	if c.form != along {
		return t
	}
	return t.WithDim(c.axis, t.Dim(c.axis)/n)
}

// runs returns the number of separate runs of elements that one slice has in t.
func (c cut) runs(t *ir.Type) int {
	if c.form != along {
		return 1
	}
	return tensor.Count(t.Shape[:c.axis]) * c.outer
}

// reshaped returns the cut of to that holds the same elements as c does of from.
// There is none if the reshape spreads a slice's number over two axes.
func (c cut) reshaped(from, to *ir.Type, n int) (cut, bool) {
	runs, ahead := c.runs(from), 1
	for axis, length := range to.Shape {
		if runs%ahead != 0 {
			break
		}
		if found := (cut{along, axis, runs / ahead}); found.fits(to, n) {
			return found, true
		}
		ahead *= length
	}
	return cut{}, false
}
