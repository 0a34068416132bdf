package lower

import (
	"math"
	"slices"

	"github.com/passmgr/passmgr/core/onnx/internal/format"
	"github.com/passmgr/passmgr/core/tensor"
)

func signalOperators() []Operator {
	const window = "output_datatype periodic"
	return []Operator{
		op("BlackmanWindow", 1, window, cosineWindow(0.42, 0.5, 0.08)),
		op("DFT", 3, "axis inverse onesided", wide(dft)).noting("no prime factor of the length may be above 4096"),
		op("HammingWindow", 1, window, cosineWindow(25.0/46, 21.0/46, 0)),
		op("HannWindow", 1, window, cosineWindow(0.5, 0.5, 0)),
		op("MelWeightMatrix", 5, "output_datatype", melWeights),
		op("STFT", 4, "onesided", wide(stft)),
		op("TfIdfVectorizer", 1, "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s weights", tfIdf).
			noting("integers only"),
	}
}

func cosineWindow(a0, a1, a2 float64) lowering {
	return func(n *node) value {
		size := n.staticInt(0)
		period := float64(size)
		if n.int("periodic", 1) == 0 {
			period--
		}
		return n.table(n.dtype("output_datatype", tensor.F32), []int{size}, func(i int) float64 {
			angle := 2 * math.Pi * float64(i) / period
			return a0 - a1*math.Cos(angle) + a2*math.Cos(2*angle)
		})
	}
}

// melWeights places its triangles on whole bins, as ONNX's reference and ONNX Runtime do.
func melWeights(n *node) value {
	bands, length, rate := n.staticInt(0), n.staticInt(1), n.staticScalar(2).Float(0)
	mel := func(i int) float64 { return math.Log10(1 + n.staticScalar(i).Float(0)/700) }
	lo, hi := mel(3), mel(4)
	edge := func(i int) float64 {
		hertz := 700 * (math.Pow(10, lo+(hi-lo)*float64(i)/float64(bands+2)) - 1)
		return math.Floor(float64(length+1) * hertz / rate)
	}
	return n.table(n.dtype("output_datatype", tensor.F32), []int{length/2 + 1, bands}, func(i int) float64 {
		bin, band := float64(i/bands), i%bands
		switch left, peak, right := edge(band), edge(band+1), edge(band+2); {
		case bin == peak:
			return 1
		case bin < peak:
			return max((bin-left)/(peak-left), 0)
		default:
			return max((right-bin)/(right-peak), 0)
		}
	})
}

// signal is a tensor of complex numbers.
type signal struct{ re, im *expr }

// signalOf splits a last axis that holds either real numbers or pairs.
func signalOf(x *expr) signal {
	last := x.rank() - 1
	require(x.shape[last] == 1 || x.shape[last] == 2, "the last axis of %v must have length 1, or 2 for complex numbers", x)
	re := x.at(last, 0)
	if x.shape[last] == 1 {
		return signal{re, x.g.full(x.dtype, re.shape, 0)}
	}
	return signal{re, x.at(last, 1)}
}

func (z signal) each(f func(*expr) *expr) signal { return signal{f(z.re), f(z.im)} }

func (z signal) pairs() *expr { return stack(z.re.rank(), z.re, z.im) }

func (z signal) times(w signal, product func(a, b *expr) *expr) signal {
	if z.im.equals(0) {
		return signal{product(z.re, w.re), product(z.re, w.im)}
	}
	return signal{product(z.re, w.re).sub(product(z.im, w.im)), product(z.re, w.im).add(product(z.im, w.re))}
}

// roots returns the table whose entry (j, k) is exp(sign 2πi jk / length).
func (z signal) roots(rows, columns, length int, sign float64) signal {
	table := func(f func(float64) float64) *expr {
		return z.re.g.table(z.re.dtype, []int{rows, columns}, func(i int) float64 {
			return f(sign * 2 * math.Pi * float64(i/columns*(i%columns)%length) / float64(length))
		})
	}
	return signal{table(math.Cos), table(math.Sin)}
}

// maxDirectTransform is the length up to which a Fourier transform is one product with a table.
const maxDirectTransform = 512

// transform returns the first bins of the unscaled Fourier transform along the
// last axis. A long one is cut into two shorter ones, after Cooley and Tukey.
func (z signal) transform(bins int, sign float64) signal {
	last, length := z.re.rank()-1, z.re.dim(-1)
	rows := int(math.Sqrt(float64(length)))
	for length%rows != 0 {
		rows--
	}
	if length <= maxDirectTransform || rows == 1 {
		return z.times(z.roots(length, bins, length, sign), dot)
	}
	columns := length / rows
	z = z.each(func(x *expr) *expr { return x.unmerge(last, rows, columns).swap() }).transform(rows, sign)
	z = z.times(z.roots(columns, rows, length, sign), (*expr).mul).each((*expr).swap).transform(columns, sign)
	return z.each(func(x *expr) *expr { return x.swap().merge(last, last+2).slice(last, 0, bins) })
}

func dft(n *node) value {
	x, axis := n.ranked(0, 2, format.MaxRank), -2
	if n.opset < 20 {
		axis = n.int("axis", 1)
	} else if n.given(2) {
		axis = n.staticInt(2)
	}
	axis, last := axisOf(axis, x.rank()), x.rank()-2
	require(axis <= last, "the last axis holds the parts of complex numbers, and cannot be transformed")
	length, inverse, oneSided := x.shape[axis], n.flag("inverse"), n.flag("onesided")
	if n.given(1) {
		length = n.staticInt(1)
	} else if inverse && oneSided {
		length = 2 * (length - 1)
	}
	checkExtents("dft_length", []int{length}, 1, 1)
	z := signalOf(x).each(func(x *expr) *expr { return x.move(axis, last).resized(last, length) })
	var y *expr
	switch {
	case inverse && oneSided: // each bin also stands for its mirror image, which is its conjugate
		counts := n.table(x.dtype, []int{length}, func(k int) float64 {
			if k == 0 {
				return 1
			}
			return float64(min(max(length-2*k+1, 0), 2))
		})
		y = z.each(counts.mul).transform(length, 1).re.over(float64(length)).unsqueeze(last + 1)
	case inverse:
		y = z.transform(length, 1).pairs().over(float64(length))
	case oneSided:
		y = z.transform(length/2+1, -1).pairs()
	default:
		y = z.transform(length, -1).pairs()
	}
	return y.move(last, axis)
}

func stft(n *node) value {
	x, hop, window := n.ranked(0, 2, 3), n.staticInt(1), n.opt(2)
	if x.rank() == 2 { // as PyTorch exports a real signal
		x = x.unsqueeze(2)
	}
	length := x.shape[1]
	if n.given(3) {
		length = n.staticInt(3)
	} else if window != nil {
		length = window.count()
	}
	require(hop > 0 && 0 < length && length <= x.shape[1], "frames of %d, %d apart, do not suit %v", length, hop, x)
	starts := n.indices([]int{(x.shape[1]-length)/hop + 1, 1}, func(i int) int { return i * hop })
	frames := x.gather(starts.add(n.iota(length)), 1, 0)
	if window != nil {
		frames = frames.mul(window.reshape(length, 1))
	}
	bins := length
	if n.int("onesided", 1) != 0 {
		bins = length/2 + 1
	}
	return signalOf(frames).transform(bins, -1).pairs()
}

func tfIdf(n *node) value {
	x, pool, starts, places := n.ranked(0, 1, 2).cast(tensor.I64), n.ints("pool_int64s"), n.ints("ngram_counts"), n.ints("ngram_indexes")
	require(len(places) > 0 && slices.IsSorted(starts) && len(starts) > 0 && starts[0] >= 0 && slices.Max(starts) <= len(pool), "its pool of n-grams is malformed")
	checkExtents("ngram_indexes", places, len(places), 0)
	last, total := x.rank()-1, slices.Max(places)+1
	counts, ends := n.full(tensor.F32, with(x.shape, last, total), 0), append(starts[1:], len(pool))
	for i, end := range ends {
		length, grams := i+1, pool[starts[i]:end]
		found := len(grams) / length
		require(len(grams)%length == 0 && found <= len(places), "its pool of n-grams is malformed")
		if found > 0 && n.count("min_gram_length", 0) <= length && length <= n.count("max_gram_length", 0) {
			counts = counts.scatter(n.vector(places[:found]), n.countGrams(x, n.vector(grams).reshape(found, length)), last, 0, sum)
		}
		places = places[found:]
	}
	mode, weights := n.choice("mode", "TF", "IDF", "TFIDF"), n.floats("weights")
	if mode == "IDF" {
		counts = counts.min(counts.like(1))
	}
	if mode == "TF" || len(weights) == 0 {
		return counts
	}
	require(len(weights) == total, "it has %d weights for %d outputs", len(weights), total)
	return counts.mul(n.table(tensor.F32, []int{total}, func(i int) float64 { return weights[i] }))
}

// countGrams returns how often each row of grams occurs along the last axis of x, with any permitted gap.
func (n *node) countGrams(x, grams *expr) *expr {
	last, length := x.rank()-1, grams.shape[1]
	gaps := 1
	if length > 1 {
		gaps = min(max(n.requiredInt("max_skip_count"), 0), x.shape[last]) + 1
	}
	counts := n.full(tensor.F32, with(x.shape, last, grams.shape[0]), 0)
	for skip := range n.unroll(gaps, "gaps to try") {
		room, match := x.shape[last]-(length-1)*(skip+1), n.boolean(true)
		if room <= 0 {
			break
		}
		for k := range length {
			match = match.and(x.slice(last, k*(skip+1), k*(skip+1)+room).unsqueeze(last + 1).eq(grams.at(1, k)))
		}
		counts = counts.add(match.cast(tensor.F32).sum(last).squeeze(last))
	}
	return counts
}
