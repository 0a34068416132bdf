package lower

import (
	"slices"

	"github.com/passmgr/passmgr/core/tensor"
)

// Sequences and optionals exist only during the import, as lists of expressions.

func sequenceOperators() []Operator {
	return []Operator{
		op("ConcatFromSequence", 1, "axis new_axis", concatFromSequence),
		op("Optional", 1, "type", optional),
		op("OptionalGetElement", 1, "", func(n *node) value {
			require(n.holdsElement(), "the optional is empty")
			return n.args[0]
		}),
		op("OptionalHasElement", 1, "", func(n *node) value { return n.boolean(n.holdsElement()) }),
		op("SequenceAt", 2, "", func(n *node) value { return n.sequence()[n.position(1, 0)] }),
		op("SequenceConstruct", variadic, "", func(n *node) value { return n.newSequence(n.all()) }),
		op("SequenceEmpty", 0, "dtype", func(*node) value { return sequence{} }),
		op("SequenceErase", 2, "", func(n *node) value {
			i := n.position(1, 0)
			return n.newSequence(n.sequence()[:i], n.sequence()[i+1:])
		}),
		op("SequenceInsert", 3, "", func(n *node) value {
			i := n.position(2, 1)
			return n.newSequence(n.sequence()[:i], sequence{n.in(1)}, n.sequence()[i:])
		}),
		op("SequenceLength", 1, "", func(n *node) value { return n.integer(tensor.I64, len(n.sequence())) }),
		op("SequenceMap", variadic, "body", sequenceMap),
		op("SplitToSequence", 2, "axis keepdims", splitToSequence),
	}
}

func optional(n *node) value {
	if !n.given(0) {
		return none{}
	}
	return n.args[0]
}

func (n *node) holdsElement() bool {
	_, empty := optional(n).(none)
	return !empty
}

func (n *node) sequence() sequence { return arg[sequence](n, 0) }

// newSequence joins lists. Copying counts as work, or a loop that appends would take quadratic time unchecked.
func (n *node) newSequence(parts ...sequence) sequence {
	joined := slices.Concat(parts...)
	checkUnroll(len(joined), "tensors in a sequence")
	n.steps += len(joined) / 64
	return joined
}

// position returns input i as a position in the sequence, by default the last
// one. It may lie up to beyond entries past the end.
func (n *node) position(i, beyond int) int {
	length := len(n.sequence())
	at := length - 1 + beyond
	if n.given(i) {
		at = n.staticInt(i)
	}
	require(-length <= at && at < length+beyond, "position %d is out of range for a sequence of %d", at, length)
	return clampIndex(at, length)
}

func concatFromSequence(n *node) value {
	parts, axis := n.sequence(), n.requiredInt("axis")
	require(len(parts) > 0, "the sequence is empty")
	if n.flag("new_axis") {
		return stack(axisOf(axis, parts[0].rank()+1), parts...)
	}
	return concat(axisOf(axis, parts[0].rank()), parts...)
}

func splitToSequence(n *node) value {
	x := n.in(0)
	axis, each := n.axis(x, 0), 1
	if n.given(1) && n.in(1).rank() > 0 {
		checkUnroll(n.in(1).count(), "tensors in a sequence")
		return sequence(cut(x, axis, n.staticInts(1)))
	}
	size := x.shape[axis]
	if n.given(1) {
		each = min(n.staticInt(1), max(size, 1))
		require(each > 0, "the parts must have a length above 0")
	}
	parts := sequence{}
	for i := range n.unroll(ceilDiv(size, each), "tensors in a sequence") {
		part := x.slice(axis, i*each, min((i+1)*each, size))
		if !n.given(1) {
			part = n.keepDims(part, axis)
		}
		parts = append(parts, part)
	}
	return parts
}

func sequenceMap(n *node) value {
	body, length := n.subgraph("body"), len(n.sequence())
	rows := make([][]*expr, len(body.Outputs))
	for i := range n.unroll(length, "tensors in a sequence") {
		args := slices.Clone(n.args)
		for k, v := range args {
			if list, ok := v.(sequence); ok {
				require(len(list) == length, "its sequences differ in length")
				args[k] = list[i]
			}
		}
		collect(rows, n.call(body, args...))
	}
	results := make([]value, len(rows))
	for i, row := range rows {
		results[i] = sequence(row)
	}
	return n.setAll(results)
}
