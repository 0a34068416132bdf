package schedule

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// A spec is a problem as plain lists, which tests judge without any of the package's code.
type spec struct {
	ops                int
	edges, ties, links []pair
	bins               [][][]Op
	ranks              []int // by op, or nil
	allocs             []block
	resident           []int64 // by device; one entry at least
}

type pair [2]Op

type block struct {
	bytes  int64
	device int
	users  []Op
}

// The reason that spec.graph gives each sort of constraint.
const (
	whyEdge Reason = iota + 1
	whyTie
	whyLink
	whyBins
)

func newSpec(ops int) *spec { return &spec{ops: ops, resident: make([]int64, 1)} }

// value adds an op that reads the results of others, and whose own result has the given size.
// It is for specs in which alloc i is the result of op i.
func (s *spec) value(bytes int64, args ...Op) Op {
	op := Op(s.ops)
	s.ops++
	for _, arg := range args {
		s.edges = append(s.edges, pair{arg, op})
		s.allocs[arg].users = append(s.allocs[arg].users, op)
	}
	s.allocs = append(s.allocs, block{bytes: bytes, users: []Op{op}})
	return op
}

func (s *spec) graph() *Graph {
	g := New(s.ops)
	g.Name = func(op Op) string { return fmt.Sprint("n", op) }
	for _, e := range s.edges {
		g.Edge(e[0], e[1], whyEdge)
	}
	for _, e := range s.ties {
		g.Tie(e[0], e[1], whyTie)
	}
	for _, e := range s.links {
		g.Link(e[0], e[1], whyLink)
	}
	for _, bins := range s.bins {
		g.Bins(bins, whyBins)
	}
	for op, rank := range s.ranks {
		g.Prioritize(Op(op), rank)
	}
	for _, a := range s.allocs {
		g.Alloc(a.bytes, a.device, a.users...)
	}
	for device, bytes := range s.resident {
		g.Resident(bytes, device)
	}
	return g
}

// solve returns the scheduler's result, having checked its order and the cost that it states.
func (s *spec) solve(t testing.TB, o Options) *Result {
	t.Helper()
	r, err := Solve(t.Context(), s.graph(), o)
	require.NoError(t, err, "%+v", s)
	require.True(t, s.allows(r.Order), "%v breaks a constraint of %+v", r.Order, s)
	require.Equal(t, s.measure(r.Order), r)
	return r
}

// precedences lists every pair of ops that a constraint orders directly.
func (s *spec) precedences() []pair {
	pairs := slices.Concat(s.edges, s.ties, s.links)
	for _, bins := range s.bins {
		for i, bin := range bins {
			for _, later := range slices.Concat(bins[i+1:]...) {
				for _, op := range bin {
					pairs = append(pairs, pair{op, later})
				}
			}
		}
	}
	return pairs
}

func places(order []Op) []int {
	at := make([]int, len(order))
	for i, op := range order {
		at[op] = i
	}
	return at
}

func numbered(n int) []Op {
	order := make([]Op, n)
	for i := range order {
		order[i] = Op(i)
	}
	return order
}

func (s *spec) allows(order []Op) bool {
	if !slices.Equal(slices.Sorted(slices.Values(order)), numbered(s.ops)) {
		return false
	}
	at := places(order)
	return !slices.ContainsFunc(s.precedences(), func(e pair) bool { return at[e[0]] >= at[e[1]] }) &&
		!slices.ContainsFunc(s.links, func(e pair) bool { return at[e[0]]+1 != at[e[1]] })
}

func (s *spec) measure(order []Op) *Result {
	r, at := &Result{Order: order, Memory: make([]Memory, len(s.resident))}, places(order)
	for op, rank := range s.ranks {
		r.Priority += float64(rank * at[op])
	}
	for _, e := range s.ties {
		r.Ties += float64(at[e[1]] - at[e[0]] + 1)
	}
	for device, live := range s.resident {
		change := make([]int64, s.ops+1)
		for _, a := range s.allocs {
			first, last := s.ops, -1
			for _, op := range a.users {
				first, last = min(first, at[op]), max(last, at[op])
			}
			if a.device == device {
				change[first] += a.bytes
				change[last+1] -= a.bytes
			}
		}
		m := Memory{Peak: float64(live)}
		for _, bytes := range change[:s.ops] {
			live += bytes
			m = Memory{max(m.Peak, float64(live)), m.Sum + float64(live)}
		}
		r.Memory[device] = m
	}
	return r
}

// cost returns the parts of a result's cost, most significant first.
func cost(r *Result, objective Objective) []float64 {
	var peaks []float64
	var sum float64
	for _, m := range r.Memory {
		if sum += m.Sum; objective == Peak {
			peaks = append(peaks, m.Peak)
		}
	}
	slices.Sort(peaks)
	slices.Reverse(peaks)
	return slices.Concat([]float64{r.Priority, r.Ties}, peaks, []float64{sum})
}

// orders yields every valid order, in a slice that it reuses.
func (s *spec) orders() iter.Seq[[]Op] {
	needs, next := make([]uint, s.ops), make([]uint, s.ops)
	for _, e := range s.precedences() {
		needs[e[1]] |= 1 << e[0]
	}
	for _, e := range s.links {
		next[e[0]] |= 1 << e[1]
	}
	return func(yield func([]Op) bool) {
		var extend func(order []Op, done, forced uint) bool
		extend = func(order []Op, done, forced uint) bool {
			if len(order) == s.ops {
				return yield(order)
			}
			for op := range Op(s.ops) {
				bit := uint(1) << op
				if done&bit == 0 && needs[op]&^done == 0 && forced&^bit == 0 && !extend(append(order, op), done|bit, next[op]) {
					return false
				}
			}
			return true
		}
		extend(make([]Op, 0, s.ops), 0, 0)
	}
}

func (s *spec) schedulable() bool {
	for range s.orders() {
		return true
	}
	return false
}

func (s *spec) leastCost(objective Objective) (least []float64) {
	for order := range s.orders() {
		if c := cost(s.measure(order), objective); least == nil || slices.Compare(c, least) < 0 {
			least = c
		}
	}
	return least
}

// A mix says what a random spec has besides data flow.
type mix struct {
	links, ties, bins, ranks bool
	devices                  int // beyond the first
}

var everything = mix{links: true, ties: true, bins: true, ranks: true, devices: 1}

// randomSpec returns a problem for which the order of the ops' numbers is valid.
func randomSpec(rng *rand.Rand, ops int, m mix) *spec {
	s := newSpec(0)
	recent := func(op int) Op { return Op(op - 1 - rng.IntN(min(op, 12))) }
	for op := range ops {
		var args []Op
		for range min(op, rng.IntN(3)) {
			args = append(args, recent(op))
		}
		s.value(1+rng.Int64N(100), args...)
		s.allocs[op].device = rng.IntN(m.devices + 1)
		if m.ranks {
			s.ranks = append(s.ranks, rng.IntN(3)*rng.IntN(2))
		}
		if op == 0 {
			continue
		}
		if rng.IntN(6) == 0 { // shared by ops that no edge need order
			a := &s.allocs[recent(op)]
			a.users = append(a.users, Op(op))
		}
		if m.links && rng.IntN(5) == 0 {
			s.links = append(s.links, pair{Op(op - 1), Op(op)})
		}
		if m.ties && rng.IntN(5) == 0 {
			s.ties = append(s.ties, pair{recent(op), Op(op)})
		}
	}
	for range m.devices {
		s.resident = append(s.resident, rng.Int64N(100))
	}
	for m.bins && len(s.bins) < 2 {
		bins := make([][]Op, 4)
		for op := range ops {
			if rng.IntN(2) == 0 {
				bin := op * len(bins) / ops
				bins[bin] = append(bins[bin], Op(op))
			}
		}
		s.bins = append(s.bins, bins)
	}
	return s
}

// shuffle renumbers the ops at random, so that their numbers give nothing away.
func (s *spec) shuffle(rng *rand.Rand) *spec {
	to := rng.Perm(s.ops)
	rename := func(ops []Op) {
		for i, op := range ops {
			ops[i] = Op(to[op])
		}
	}
	for _, pairs := range [][]pair{s.edges, s.ties, s.links} {
		for i := range pairs {
			rename(pairs[i][:])
		}
	}
	for _, bin := range slices.Concat(s.bins...) {
		rename(bin)
	}
	for _, a := range s.allocs {
		rename(a.users)
	}
	for op, rank := range slices.Clone(s.ranks) {
		s.ranks[to[op]] = rank
	}
	return s
}

// trainingSpec returns a training step of residual layers, seventeen ops for each layer and slice.
// Every slice adds its gradients into accumulators that the slices share.
func trainingSpec(layers, batchSlices int) *spec {
	const activation, gradient = 4 << 10, 6 << 10
	s := newSpec(0)
	accumulated := make([][]Op, 2*layers)
	accumulate := func(weight int, g Op) { accumulated[weight] = []Op{s.value(0, append(accumulated[weight], g)...)} }
	for range batchSlices {
		x := s.value(activation)
		var kept [][4]Op
		for range layers {
			normal := s.value(activation, x)
			wide := s.value(4*activation, s.value(4*activation, normal))
			active := s.value(4*activation, wide)
			kept = append(kept, [...]Op{x, normal, wide, active})
			x = s.value(activation, x, s.value(activation, s.value(activation, active)))
		}
		g := s.value(activation, x)
		for layer, k := range slices.Backward(kept) {
			inner := s.value(activation, g)
			accumulate(2*layer, s.value(gradient, inner, k[3]))
			wide := s.value(4*activation, s.value(4*activation, inner), k[2])
			accumulate(2*layer+1, s.value(gradient, wide, k[1]))
			g = s.value(activation, g, s.value(activation, s.value(activation, wide), k[0]))
		}
	}
	return s
}

func seeded(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0)) }
