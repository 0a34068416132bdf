package schedule

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/diag"
)

var objectives = []Objective{Peak, Sum}

// The search is a heuristic, so it may miss the optimum, but rarely and not by much.
func TestSmallGraphsMatchExhaustiveSearch(t *testing.T) {
	for name, m := range map[string]mix{
		"plain": {}, "links": {links: true}, "ties": {ties: true}, "bins": {bins: true},
		"priorities": {ranks: true}, "devices": {devices: 2}, "everything": everything,
	} {
		for _, objective := range objectives {
			t.Run(fmt.Sprint(name, "/", objective), func(t *testing.T) {
				const graphs = 100
				var missed []int
				for seed := range graphs {
					rng := seeded(seed)
					s := randomSpec(rng, 3+seed%6, m).shuffle(rng)
					least, got := s.leastCost(objective), cost(s.solve(t, Options{Objective: objective}), objective)
					if !slices.Equal(least, got) {
						missed = append(missed, seed)
						assert.InEpsilonSlice(t, least[2:], got[2:], 0.25, "seed %d: memory", seed)
					}
				}
				assert.LessOrEqual(t, len(missed), graphs/50, "seeds that miss the optimum: %v", missed)
			})
		}
	}
}

// scaledSum returns n ops that scale one input, and then the chain of adds that sums them.
func scaledSum(n int) (s *spec, scale, add func(i int) Op) {
	const bytes = 32 * 32 * 4
	s = newSpec(0)
	for range n {
		s.value(bytes)
	}
	sum := Op(0)
	for i := 1; i < n; i++ {
		sum = s.value(bytes, sum, Op(i))
	}
	s.allocs = append(s.allocs, block{bytes: bytes, users: numbered(n)})
	return s, func(i int) Op { return Op(i) }, func(i int) Op { return Op(n - 1 + i) }
}

// S-ex1: summing scaled copies of an input takes two scales, and then an add and a scale in turn.
func TestScalesAndAddsAlternate(t *testing.T) {
	for _, objective := range objectives {
		s, scale, add := scaledSum(50)
		want := []Op{scale(0)}
		for i := 1; i < 50; i++ {
			want = append(want, scale(i), add(i))
		}
		assert.Equal(t, want, s.solve(t, Options{Objective: objective}).Order)
	}

	s, _, _ := scaledSum(5)
	assert.Equal(t, 29.0*4096, s.solve(t, Options{Objective: Sum}).Memory[0].Sum)
	worst := 0.0
	for order := range s.orders() {
		r, err := s.graph().Measure(order)
		require.NoError(t, err)
		worst = max(worst, r.Memory[0].Sum)
	}
	assert.Equal(t, 38.0*4096, worst)
}

// S-ex2: the scales have falling priorities, and a tie to the last must not pull the third later.
func TestPriorityOutranksATie(t *testing.T) {
	s, scale, add := scaledSum(5)
	s.ranks = []int{4, 3, 2, 1, 0, 1, 1, 1, 1} // priorities 3, 2, 1, 0 and -1, and 0 for the adds
	s.ties = []pair{{scale(2), scale(4)}}
	for _, objective := range objectives {
		want := []Op{scale(0), scale(1), scale(2), add(1), add(2), scale(3), add(3), scale(4), add(4)}
		assert.Equal(t, want, s.solve(t, Options{Objective: objective}).Order)
	}
}

func TestEachPartOfTheCostOutranksTheNext(t *testing.T) {
	s := newSpec(3)
	s.edges = []pair{{0, 1}, {0, 2}}
	assert.Equal(t, []Op{0, 1, 2}, s.solve(t, Options{}).Order, "the numbers settle a draw")
	s.allocs = []block{{bytes: 1 << 40, users: []Op{0, 2}}}
	assert.Equal(t, []Op{0, 2, 1}, s.solve(t, Options{}).Order, "memory")
	s.ties = []pair{{0, 1}}
	assert.Equal(t, []Op{0, 1, 2}, s.solve(t, Options{}).Order, "a tie")
	s.ranks = []int{0, 0, 1}
	assert.Equal(t, []Op{0, 2, 1}, s.solve(t, Options{}).Order, "a priority, which overrides no edge")
	s.links = []pair{{0, 1}}
	assert.Equal(t, []Op{0, 1, 2}, s.solve(t, Options{}).Order, "a link")
}

func TestEmptyBinsKeepTheChain(t *testing.T) {
	s := newSpec(4)
	s.bins = [][][]Op{{nil, {2}, nil, nil, {0}, {1}, nil}}
	s.ranks = []int{1, 2, 0, 3}
	assert.Equal(t, []Op{3, 2, 0, 1}, s.solve(t, Options{}).Order, "op 3 is in no bin, and so is free to go first")
}

func TestALinkMayJoinOneBinToTheNext(t *testing.T) {
	s := newSpec(5)
	s.bins = [][][]Op{{{3, 4}, {0, 1}}}
	s.links = []pair{{3, 2}, {2, 1}}
	assert.Equal(t, []Op{4, 3, 2, 1, 0}, s.solve(t, Options{}).Order)
}

func TestBinsCostLinearSpace(t *testing.T) {
	ops := numbered(3000)
	g := New(len(ops))
	g.Bins([][]Op{ops[:1000], ops[1000:2000], ops[2000:]}, 0)
	assert.LessOrEqual(t, len(g.from), 2*len(ops))
}

func TestTheObjectivesDiffer(t *testing.T) {
	// Op 2 frees the larger tensor, but needs much scratch space, during which the smaller is best gone.
	s := newSpec(3)
	s.edges = []pair{{0, 1}, {0, 2}}
	s.allocs = []block{{bytes: 10, users: []Op{0, 2}}, {bytes: 1, users: []Op{0, 1}}, {bytes: 100, users: []Op{2}}}
	sum, peak := s.solve(t, Options{Objective: Sum}), s.solve(t, Options{Objective: Peak})
	assert.Equal(t, Memory{Peak: 111, Sum: 123}, sum.Memory[0])
	assert.Equal(t, Memory{Peak: 110, Sum: 132}, peak.Memory[0])
}

func TestTheFullestDeviceCountsFirst(t *testing.T) {
	// Op 2 has scratch space on both devices, and must overlap one device's tensor or the other's.
	s := newSpec(4)
	s.edges = []pair{{0, 1}, {0, 2}, {1, 3}, {2, 3}}
	s.allocs = []block{{10, 0, []Op{0, 1}}, {10, 1, []Op{1, 3}}, {50, 0, []Op{2}}, {50, 1, []Op{2}}}
	s.resident = []int64{1000, 0}
	assert.Equal(t, []Op{0, 1, 2, 3}, s.solve(t, Options{}).Order)
	s.resident = []int64{0, 1000}
	assert.Equal(t, []Op{0, 2, 1, 3}, s.solve(t, Options{}).Order)
}

// Running the slices one after another is the evident best, and shuffling hides it.
func TestSlicesRunOneAtATime(t *testing.T) {
	serial := trainingSpec(12, 4)
	want := serial.measure(numbered(serial.ops)).Memory[0]
	s := trainingSpec(12, 4).shuffle(seeded(1))
	assert.LessOrEqual(t, s.solve(t, Options{Objective: Peak}).Memory[0].Peak, want.Peak)
	assert.LessOrEqual(t, s.solve(t, Options{Objective: Sum}).Memory[0].Sum, want.Sum)
}

// A full binary tree of unit values needs as many registers as it has levels, and one for a result.
func TestATreeReachesItsKnownLeastPeak(t *testing.T) {
	const levels = 10
	s := newSpec(0)
	for range 1 << (levels - 1) {
		s.value(1)
	}
	for op := Op(0); int(op)+1 < s.ops; op += 2 {
		s.value(1, op, op+1)
	}
	assert.EqualValues(t, levels+1, s.shuffle(seeded(1)).solve(t, Options{}).Memory[0].Peak)
}

func TestLargerGraphsAreValidAndNoWorseThanGiven(t *testing.T) {
	for seed := range 64 {
		rng := seeded(seed)
		m := mix{seed&1 != 0, seed&2 != 0, seed&4 != 0, seed&8 != 0, seed % 3}
		s := randomSpec(rng, 10+rng.IntN(200), m)
		o := Options{Objective: objectives[rng.IntN(2)], Effort: []int{1, 10, DefaultEffort, 1000}[rng.IntN(4)]}
		given, got := cost(s.measure(numbered(s.ops)), o.Objective), cost(s.solve(t, o), o.Objective)
		require.LessOrEqual(t, slices.Compare(got, given), 0, "seed %d: %v, given %v", seed, got, given)
		s.shuffle(rng).solve(t, o)
	}
}

func TestAnOrderThatCannotBeBetteredStands(t *testing.T) {
	s := newSpec(0)
	for range 100 {
		s.value(1, s.value(8))
	}
	assert.Equal(t, numbered(s.ops), s.solve(t, Options{}).Order)
}

func TestMoreEffortFindsMore(t *testing.T) {
	s := randomSpec(seeded(1), 1000, mix{}).shuffle(seeded(2))
	sum := func(effort int) float64 { return s.solve(t, Options{Objective: Sum, Effort: effort}).Memory[0].Sum }
	assert.Less(t, sum(DefaultEffort), sum(1))
	assert.Less(t, sum(2000), sum(DefaultEffort))
}

func TestTheOrderIsTheSameOnAnyNumberOfThreads(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	s := randomSpec(seeded(1), 45_000, mix{}).shuffle(seeded(2)) // large enough to use a second goroutine
	runtime.GOMAXPROCS(1)
	want := s.solve(t, Options{Effort: 20}).Order
	runtime.GOMAXPROCS(4)
	assert.True(t, slices.Equal(want, s.solve(t, Options{Effort: 20}).Order))
}

func TestHugeSizesDoNotOverflow(t *testing.T) {
	s := trainingSpec(10, 2)
	want := s.solve(t, Options{}).Order
	for i := range s.allocs {
		s.allocs[i].bytes <<= 36
	}
	assert.Equal(t, s.measure(want).Memory, s.solve(t, Options{}).Memory)
}

func TestAnEmptyGraphGivesAnEmptyOrder(t *testing.T) {
	assert.Empty(t, newSpec(0).solve(t, Options{}).Order)
}

func TestSolveStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Solve(ctx, trainingSpec(10, 2).graph(), Options{Effort: MaxEffort})
	assert.ErrorIs(t, err, context.Canceled)
}

func requireBadInput(t *testing.T, err error, want string) {
	t.Helper()
	require.ErrorContains(t, err, want)
	require.Equal(t, diag.BadInput, diag.From(err).Kind)
}

func TestMisuseIsAnError(t *testing.T) {
	for want, misuse := range map[string]func(*Graph, *Options){
		"no op 2 in a graph of 2": func(g *Graph, _ *Options) { g.Edge(0, 2, 0) },
		"no op -1":                func(g *Graph, _ *Options) { g.Link(-1, 0, 0) },
		"no op 3":                 func(g *Graph, _ *Options) { g.Tie(3, 0, 0) },
		"no op 4":                 func(g *Graph, _ *Options) { g.Bins([][]Op{{0}, {4}}, 0) },
		"no op 5":                 func(g *Graph, _ *Options) { g.Alloc(1, 0, 5) },
		"op 1 has rank -1":        func(g *Graph, _ *Options) { g.Prioritize(1, -1) },
		"devices are numbered":    func(g *Graph, _ *Options) { g.Resident(1, -1) },
		"ops, not -1":             func(g *Graph, _ *Options) { *g = *New(-1) },
		"effort: -1 is not":       func(_ *Graph, o *Options) { o.Effort = -1 },
		"no objective 7":          func(_ *Graph, o *Options) { o.Objective = 7 },
	} {
		g, o := New(2), Options{}
		misuse(g, &o)
		_, err := Solve(t.Context(), g, o)
		requireBadInput(t, err, want)
	}
	for want, order := range map[string][]Op{"has 1 ops": {0}, "op 1 twice": {1, 1}, "no op 2": {0, 2}} {
		_, err := New(2).Measure(order)
		requireBadInput(t, err, want)
	}
	_, err := ParseObjective("peek")
	requireBadInput(t, err, `"peak"`)
}
