package optimizer_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/option"
	"github.com/passmgr/passmgr/core/tensor"
	"github.com/passmgr/passmgr/passes/optimizer"
)

// reference applies the textbook formulas, in float64.
type reference struct {
	optimizer.Options
	weights, first, second map[string][]float64
	count                  float64
}

func newReference(t *testing.T, options option.Values, weights map[string][]float64) *reference {
	r := &reference{weights: weights, first: map[string][]float64{}, second: map[string][]float64{}}
	checked, err := optimizer.Pass.Options.Check(options)
	require.NoError(t, err)
	require.NoError(t, option.Decode(checked, &r.Options))
	for name, w := range weights {
		r.first[name], r.second[name] = make([]float64, len(w)), make([]float64, len(w))
	}
	return r
}

func (r *reference) update(gradients map[string][]float64) {
	r.count++
	clip, squares := 1.0, 0.0
	for _, g := range gradients {
		squares += dot(g, g)
	}
	if r.ClipNorm > 0 {
		clip = min(1, r.ClipNorm/math.Sqrt(squares))
	}
	for name, w := range r.weights {
		decay, step := r.WeightDecay, make([]float64, len(w))
		if slices.Contains(r.NoDecay, name) {
			decay = 0
		}
		for i, g := range gradients[name] {
			step[i] = r.step(clip*g, decay*w[i], &r.first[name][i], &r.second[name][i])
		}
		rate := r.LR
		if r.Kind == "lamb" && dot(w, w) > 0 && dot(step, step) > 0 {
			rate *= math.Sqrt(dot(w, w) / dot(step, step))
		}
		for i := range w {
			w[i] -= rate * step[i]
		}
	}
}

func (r *reference) step(g, decay float64, m, v *float64) float64 {
	if r.Kind == "sgd" || r.Kind == "adam" {
		g, decay = g+decay, 0
	}
	if r.Kind == "sgd" {
		if *m = r.Momentum**m + g; r.Nesterov {
			return g + r.Momentum**m
		}
		return *m
	}
	*m, *v = r.Beta1**m+(1-r.Beta1)*g, r.Beta2**v+(1-r.Beta2)*g*g
	mHat, vHat := *m/(1-math.Pow(r.Beta1, r.count)), *v/(1-math.Pow(r.Beta2, r.count))
	return mHat/(math.Sqrt(vHat)+r.Eps) + decay
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func mean(tensors []*tensor.Tensor) []float64 {
	sum := make([]float64, tensors[0].Len())
	for _, t := range tensors {
		for i, x := range t.Floats() {
			sum[i] += x / float64(len(tensors))
		}
	}
	return sum
}
