package search

import "math"

// CostBits bounds each lane: its weights' magnitudes, summed and times the number of nodes, stay below 2^CostBits.
const CostBits = 61

// Weight is what one position of liveness costs, or a sum of such costs. Its lanes compare in order.
type Weight struct{ Rank, Tie, Bytes, Name int64 }

func (a Weight) plus(b Weight) Weight {
	return Weight{a.Rank + b.Rank, a.Tie + b.Tie, a.Bytes + b.Bytes, a.Name + b.Name}
}

func (a Weight) minus(b Weight) Weight {
	return Weight{a.Rank - b.Rank, a.Tie - b.Tie, a.Bytes - b.Bytes, a.Name - b.Name}
}

func (a Weight) times(n int32) Weight {
	k := int64(n)
	return Weight{a.Rank * k, a.Tie * k, a.Bytes * k, a.Name * k}
}

func (a Weight) less(b Weight) bool {
	switch {
	case a.Rank != b.Rank:
		return a.Rank < b.Rank
	case a.Tie != b.Tie:
		return a.Tie < b.Tie
	case a.Bytes != b.Bytes:
		return a.Bytes < b.Bytes
	}
	return a.Name < b.Name
}

// A key sorts nodes in a heap: three lanes rounded to float32, and then a number that settles draws.
type key struct{ high, low uint64 }

// ratio returns the key of w divided by length.
func ratio(w Weight, length, number int32) key {
	n := float64(max(length, 1))
	k := key{low: sortable(float64(w.Bytes)/n)<<32 | uint64(number), high: 1<<63 | 1<<31}
	if w.Rank|w.Tie != 0 {
		k.high = sortable(float64(w.Rank)/n)<<32 | sortable(float64(w.Tie)/n)
	}
	return k
}

func sortable(x float64) uint64 {
	bits := math.Float32bits(float32(x))
	return uint64(bits ^ (uint32(int32(bits)>>31) | 1<<31))
}

func (k key) number() int32 { return int32(k.low) }
