package search

import "math/bits"

// A queue yields the least key first. It is container/heap without the interface calls, which would double the search's time.
type queue []key

// before returns 1 if a is less than b, and otherwise 0, without a branch to mispredict.
func before(a, b key) uint64 {
	_, borrow := bits.Sub64(a.low, b.low, 0)
	_, borrow = bits.Sub64(a.high, b.high, borrow)
	return borrow
}

func (q *queue) push(k key) {
	*q = append(*q, k)
	raise(*q, len(*q)-1, k)
}

func raise(q queue, i int, k key) {
	for i > 0 && before(k, q[(i-1)/2]) == 1 {
		q[i], i = q[(i-1)/2], (i-1)/2
	}
	q[i] = k
}

func (q *queue) pop() key {
	h := *q
	top, last := h[0], len(h)-1
	i := 0
	for child := 1; child < last; child = 2*i + 1 {
		child += int(before(h[child+1], h[child]))
		h[i], i = h[child], child
	}
	raise(h, i, h[last])
	*q = h[:last]
	return top
}
