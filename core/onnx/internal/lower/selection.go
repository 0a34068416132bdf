package lower

import "github.com/passmgr/passmgr/core/tensor"

// The shapes of these operators' results depend on values, which therefore
// must be known at compile time. Exporters use them on constants and shapes.

func selectionOperators() []Operator {
	return []Operator{
		op("Compress", 2, "axis", compress).noting("the condition decides a shape"),
		op("NonZero", 1, "", nonZero).noting("the input decides a shape"),
	}
}

// nonZeros returns the flat positions of x's elements that are not zero.
func (g *graph) nonZeros(x *expr) []int {
	var found []int
	for t, i := g.static(x), 0; i < t.Len(); i++ {
		if t.Float(i) != 0 {
			found = append(found, i)
		}
	}
	return found
}

func compress(n *node) value {
	x, axis := n.in(0), 0
	if n.has("axis") {
		axis = n.axis(x, 0)
	} else {
		x = x.merge(0, x.rank())
	}
	kept := n.nonZeros(n.ranked(1, 1, 1))
	require(len(kept) == 0 || kept[len(kept)-1] < x.shape[axis], "its condition selects entries beyond the end of %v", x)
	return x.gather(n.vector(kept), axis, 0)
}

func nonZero(n *node) value {
	x := n.in(0)
	found := n.nonZeros(x)
	return n.indices([]int{x.rank(), len(found)}, func(i int) int {
		axis := i / len(found)
		return found[i%len(found)] / tensor.Count(x.shape[axis+1:]) % x.shape[axis]
	})
}
