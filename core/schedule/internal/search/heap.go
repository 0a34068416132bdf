package search

import (
	"math/bits"
	"slices"
)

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

// sortKeys sorts keys whose numbers already ascend, and returns the result and the spare slice.
// A radix sort is several times as fast as passing them through a queue.
func sortKeys(keys, spare []key) (sorted, unused []key) {
	const digitBits, mask = 11, 1<<11 - 1
	if len(keys) < 1<<digitBits/16 {
		slices.SortFunc(keys, func(a, b key) int { return int(before(b, a)) - int(before(a, b)) })
		return keys, spare
	}
	var differ key
	for _, k := range keys {
		differ = key{differ.high | (k.high ^ keys[0].high), differ.low | (k.low ^ keys[0].low)}
	}
	for at := 32; at < 128; at += digitBits {
		// Shifts of 64 or more give 0, which lets one expression take a digit from either word or both.
		right, left, over := uint(at), uint(64-at), uint(at-64)
		digit := func(k key) uint64 { return (k.low>>right | k.high<<left | k.high>>over) & mask }
		if digit(differ) == 0 {
			continue
		}
		var start [mask + 1]int32
		for _, k := range keys {
			start[digit(k)]++
		}
		sum := int32(0)
		for d, count := range &start {
			start[d], sum = sum, sum+count
		}
		for _, k := range keys {
			d := digit(k)
			spare[start[d]] = k
			start[d]++
		}
		keys, spare = spare, keys
	}
	return keys, spare
}
