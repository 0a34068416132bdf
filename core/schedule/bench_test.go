package schedule

import (
	"bytes"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// shapes are graphs of about the given number of ops, numbered at random.
var shapes = []struct {
	name  string
	build func(ops int) *spec
}{
	{"training", func(ops int) *spec { return trainingSpec(ops/17/4+1, 4) }},
	{"random", func(ops int) *spec { return randomSpec(seeded(1), ops, mix{}) }},
	{"constrained", func(ops int) *spec { return randomSpec(seeded(1), ops, everything) }},
}

// BenchmarkSolve also reports the most memory that the process has held, so run one case at a time to read that.
func BenchmarkSolve(b *testing.B) {
	for _, ops := range []int{10_000, 100_000, 1_000_000} {
		for _, shape := range shapes {
			b.Run(fmt.Sprint(shape.name, "/", ops), func(b *testing.B) {
				g := shape.build(ops).shuffle(seeded(2)).graph()
				b.ReportAllocs()
				for b.Loop() {
					_, err := Solve(b.Context(), g, Options{})
					require.NoError(b, err)
				}
				var stats runtime.MemStats
				runtime.ReadMemStats(&stats)
				b.ReportMetric(float64(stats.Sys)/1e6, "process-MB")
			})
		}
	}
}

// BenchmarkCheckerTry asks about edges between ops at most 100 places apart, in a graph of 100,000.
func BenchmarkCheckerTry(b *testing.B) {
	rng := seeded(1)
	g := randomSpec(rng, 100_000, mix{}).graph()
	checker, err := NewChecker(g)
	require.NoError(b, err)
	for b.Loop() {
		base, e := Op(rng.IntN(g.Len()-100)), randomPair(rng, 100)
		_ = checker.Try(Step{Before: base + e[0], After: base + e[1]}) // either answer will do
	}
}

func BenchmarkReadJSON(b *testing.B) {
	var text bytes.Buffer
	require.NoError(b, trainingSpec(1000, 4).shuffle(seeded(1)).graph().WriteJSON(&text))
	b.SetBytes(int64(text.Len()))
	for b.Loop() {
		_, err := ReadJSON(b.Context(), bytes.NewReader(text.Bytes()))
		require.NoError(b, err)
	}
}
