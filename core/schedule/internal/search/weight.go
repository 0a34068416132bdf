package search

import "math"

// CostBits bounds each lane: its weights' magnitudes, summed and times the number of nodes, stay below 2^CostBits.
const CostBits = 55

// Weight is what one position of liveness costs, or a sum of such costs. Its lanes compare in order.
type Weight struct{ Rank, Tie, Bytes, Name int64 }

func (a Weight) plus(b Weight) Weight {
	return Weight{a.Rank + b.Rank, a.Tie + b.Tie, a.Bytes + b.Bytes, a.Name + b.Name}
}

func (a Weight) minus(b Weight) Weight {
	return Weight{a.Rank - b.Rank, a.Tie - b.Tie, a.Bytes - b.Bytes, a.Name - b.Name}
}

func (a Weight) times(t span) Weight {
	ops := int64(t.ops)
	return Weight{a.Rank * ops, a.Tie * ops, a.Bytes * int64(t.heat), a.Name * ops}
}

func (a Weight) negated() Weight { return Weight{}.minus(a) }

// A span is a length of time. Bytes are charged by heat, which is the same as ops until the search
// for a low peak makes some nodes count for more.
type span struct{ ops, heat int32 }

func (t span) plus(u span) span { return span{t.ops + u.ops, t.heat + u.heat} }

func (t span) offset(ops int32) span { return span{t.ops + ops, t.heat + ops} }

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
func ratio(w Weight, length span, number int32) key {
	k := key{low: sortable(float64(w.Bytes)/float64(max(length.heat, 1)))<<32 | uint64(number), high: 1<<63 | 1<<31}
	if w.Rank|w.Tie != 0 {
		n := float64(max(length.ops, 1))
		k.high = sortable(float64(w.Rank)/n)<<32 | sortable(float64(w.Tie)/n)
	}
	return k
}

func sortable(x float64) uint64 {
	bits := math.Float32bits(float32(x))
	return uint64(bits ^ (uint32(int32(bits)>>31) | 1<<31))
}

func (k key) number() int32 { return int32(k.low) }
