package schedule

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func randomPair(rng *rand.Rand, ops int) pair { return pair{Op(rng.IntN(ops)), Op(rng.IntN(ops))} }

// requireCycle checks that a cycle's steps are constraints of s, and that they alone allow no order.
func requireCycle(t *testing.T, s *spec, c *Cycle) {
	t.Helper()
	alone := newSpec(s.ops)
	for i, step := range c.Steps {
		e, next := pair{step.Before, step.After}, c.Steps[(i+1)%len(c.Steps)]
		require.True(t, slices.Contains(e[:], next.Before) || next.Kind == Link && slices.Contains(e[:], next.After), "%v has a gap", c)
		require.Equal(t, [...]Reason{Edge: whyEdge, Tie: whyTie, Link: whyLink, Bins: whyBins}[step.Kind], step.Why)
		// Where links cross from one bin to the next, a step of the bins may be one that follows from both.
		if step.Kind != Bins || len(s.links) == 0 {
			require.Contains(t, [...][]pair{Edge: s.edges, Tie: s.ties, Link: s.links, Bins: s.precedences()}[step.Kind], e)
		}
		if alone.edges = append(alone.edges, e); step.Kind == Link {
			alone.links = append(alone.links, e)
		}
	}
	require.False(t, alone.schedulable(), "%v is no cycle", c)
}

func TestSolveFailsExactlyWhenNoOrderExists(t *testing.T) {
	cycles, conflicts, solved := 0, 0, 0
	for seed := range 1500 {
		rng := seeded(seed)
		s := randomSpec(rng, 3+seed%5, mix{links: seed&1 != 0, ties: true, bins: seed&2 != 0}).shuffle(rng)
		extra := []*[]pair{&s.edges, &s.ties, &s.links}[rng.IntN(3)]
		*extra = append(*extra, randomPair(rng, s.ops))
		if s.schedulable() {
			s.solve(t, Options{})
			solved++
			continue
		}
		_, err := Solve(t.Context(), s.graph(), Options{})
		if c, ok := errors.AsType[*Cycle](err); ok {
			requireBadInput(t, err, "form a cycle")
			requireCycle(t, s, c)
			cycles++
		} else {
			requireBadInput(t, err, "conflicting links")
			conflicts++
		}
	}
	assert.Greater(t, min(cycles, conflicts, solved), 20, "the cases do not cover every outcome")
}

func TestACycleNamesItsOpsAndConstraints(t *testing.T) {
	s := newSpec(5)
	s.edges, s.ties, s.links, s.bins = []pair{{0, 1}, {4, 0}}, []pair{{1, 2}}, []pair{{3, 2}}, [][][]Op{{{3}, {0}}}
	_, err := Solve(t.Context(), s.graph(), Options{})
	for _, step := range []string{
		`op 0 ("n0") before op 1 ("n1") (edge)`, `op 1 ("n1") before op 2 ("n2") (tie)`,
		`op 3 ("n3") before op 2 ("n2") (link)`, `op 3 ("n3") before op 0 ("n0") (bins)`,
	} {
		requireBadInput(t, err, step)
	}
	assert.NotContains(t, err.Error(), "n4")
}

func TestALongCycleIsAbridged(t *testing.T) {
	g := New(1000)
	for op := range Op(1000) {
		g.Edge(op, (op+1)%1000, 0)
	}
	_, err := Solve(t.Context(), g, Options{})
	requireBadInput(t, err, "980 more steps")
	assert.Less(t, strings.Count(err.Error(), "\n"), 25)
}

func TestCheckerAgreesWithExhaustiveSearch(t *testing.T) {
	refused := 0
	for seed := range 300 {
		rng := seeded(seed)
		s := randomSpec(rng, 4+seed%5, mix{links: seed&1 != 0, bins: seed&2 != 0}).shuffle(rng)
		checker, err := NewChecker(s.graph())
		require.NoError(t, err)
		for range 12 {
			with := *s
			with.edges = slices.Clone(s.edges)
			var steps []Step
			for range 1 + rng.IntN(2) {
				e := randomPair(rng, s.ops)
				with.edges, steps = append(with.edges, e), append(steps, Step{e[0], e[1], Edge, whyEdge})
			}
			ask, keep := checker.Try, rng.IntN(2) == 0
			if keep {
				ask = checker.Add
			}
			err := ask(steps...)
			require.Equal(t, with.schedulable(), err == nil, "seed %d: %v, given %+v and %v", seed, err, s, steps)
			if c, ok := errors.AsType[*Cycle](err); ok {
				requireCycle(t, &with, c)
				require.Contains(t, steps, c.Steps[0])
				refused++
			} else if keep {
				s = &with
			}
		}
	}
	assert.InDelta(t, 1800, refused, 1200, "the cases do not cover both answers")
}

func TestCheckerRefusesWhatSolveWould(t *testing.T) {
	g := New(2)
	g.Edge(0, 1, 0)
	checker, err := NewChecker(g)
	require.NoError(t, err)
	requireBadInput(t, checker.Try(Step{Before: 0, After: 2}), "no op 2")

	g.Edge(1, 0, 0)
	assert.NoError(t, checker.Try(Step{Before: 0, After: 1}), "a checker knows the graph as it was")
	_, err = NewChecker(g)
	requireBadInput(t, err, "form a cycle")
}
