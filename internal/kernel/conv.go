package kernel

import (
	"sort"

	"github.com/passmgr/passmgr/core/tensor"
)

// slide is a window sliding over the spatial axes of one channel. For each tap
// of the window, it lists the output positions at which the tap is not in the padding.
type slide struct {
	in, out int // positions in a channel
	stride  int // along the last axis
	taps    [][]span
}

// span is n output positions in a row, and the input position of the first.
type span struct{ out, in, n int }

func newSlide(in, out, window, strides, before, dilations []int) slide {
	last := len(in) - 1
	s := slide{tensor.Count(in), tensor.Count(out), strides[last], make([][]span, tensor.Count(window))}
	tapStrides := dense(window)
	for tap := range s.taps {
		var visit func(a, outAt, inAt int)
		visit = func(a, outAt, inAt int) {
			shift := tap/tapStrides[a]%window[a]*dilations[a] - before[a]
			lo, hi := ceilDiv(max(0, -shift), strides[a]), min(out[a], ceilDiv(max(0, in[a]-shift), strides[a]))
			for o := lo; o < hi; o++ {
				outAt, inAt := outAt*out[a]+o, inAt*in[a]+o*strides[a]+shift
				if a == last {
					s.taps[tap] = append(s.taps[tap], span{outAt, inAt, hi - lo})
					return
				}
				visit(a+1, outAt, inAt)
			}
		}
		visit(0, 0, 0)
	}
	return s
}

// within returns the spans of a tap that reach into positions lo to hi-1.
func (s *slide) within(tap, lo, hi int) []span {
	spans := s.taps[tap]
	spans = spans[sort.Search(len(spans), func(i int) bool { return spans[i].out+spans[i].n > lo }):]
	return spans[:sort.Search(len(spans), func(i int) bool { return spans[i].out >= hi })]
}

// unfold writes part of the matrix that turns a convolution into a product: it
// has a row for each channel and tap of x, and a column for each output position.
func unfold[T number](s *slide, dst, x []T, row, rows, col, cols int) {
	taps := len(s.taps)
	for first := row; first < row+min(rows, taps); first++ {
		spans := s.within(first%taps, col, col+cols)
		// Where input and output rows are equally long, one copy serves all spans.
		shifted := s.stride == 1 && len(spans) > 0
		for _, p := range spans {
			shifted = shifted && p.in-p.out == spans[0].in-spans[0].out
		}
		for r, start := first, first/taps*s.in; r < row+rows; r, start = r+taps, start+s.in {
			line, channel := dst[(r-row)*cols:][:cols], x[start:][:s.in]
			if shifted {
				lo := max(spans[0].out, col)
				copy(line[lo-col:], channel[spans[0].in+lo-spans[0].out:])
			}
			done := 0
			for _, p := range spans {
				lo, hi := max(p.out-col, 0), min(p.out+p.n-col, cols)
				for ; done < lo; done++ {
					line[done] = 0
				}
				if done = hi; !shifted {
					pick(line[lo:hi], channel[p.in+(lo+col-p.out)*s.stride:], s.stride)
				}
			}
			clear(line[done:])
		}
	}
}

// pick copies every step-th element of src.
func pick[T any](dst, src []T, step int) {
	if step == 1 {
		copy(dst, src)
		return
	}
	for i := range dst {
		dst[i] = src[i*step]
	}
}

// spread adds a value for each output position to the input position under a tap.
func spread[T number](s *slide, tap int, channel, values []T) {
	for _, p := range s.taps[tap] {
		for i, v := range values[p.out:][:p.n] {
			channel[p.in+i*s.stride] += v
		}
	}
}

// convolution describes a conv, or one of its gradients, with no empty operand.
type convolution struct {
	slide
	images, groups    int
	channels, filters int  // in one group
	pointwise         bool // x is its own unfolded matrix
}

func newConvolution(x, w, y, strides, before, dilations []int, groups int) *convolution {
	v := &convolution{newSlide(x[2:], y[2:], w[2:], strides, before, dilations), x[0], groups, w[1], w[0] / groups, tensor.Count(w[2:]) == 1}
	for a, size := range x[2:] {
		v.pointwise = v.pointwise && strides[a] == 1 && before[a] == 0 && y[2+a] == size
	}
	return v
}

// depth is the length of one filter.
func (v *convolution) depth() int { return v.channels * len(v.taps) }

func (numbers[T]) conv(v *convolution) Func {
	multiply, depth := multiplierFor[T](), v.depth()
	return newGrid(v.images*v.groups, v.filters, v.out, depth).blocks(func(c *Call, w *worker, n int, p block) {
		x, filters := view[T](c.args[0])[n*v.channels*v.in:], view[T](c.args[1])[n%v.groups*v.filters*depth:]
		y := view[T](c.dst)[(n*v.filters+p.i)*v.out+p.j:]
		if v.pointwise {
			multiply(w, y, v.out, matrix[T]{data: filters, stride: depth}, matrix[T]{data: x, stride: v.in}, p)
			return
		}
		for k := 0; k < depth; k += depthBlock {
			part := block{i: p.i, rows: p.rows, cols: p.cols, depth: min(depthBlock, depth-k), add: k > 0}
			columns := sized[T](&w.columns, part.depth*p.cols)
			unfold(&v.slide, columns, x, k, part.depth, p.j, p.cols)
			multiply(w, y, v.out, matrix[T]{data: filters[k:], stride: depth}, matrix[T]{data: columns, stride: p.cols}, part)
		}
	})
}

// convTranspose computes the unfolded matrix of a few channels of x's gradient, and folds it.
func (numbers[T]) convTranspose(v *convolution) Func {
	multiply, taps := multiplierFor[T](), len(v.taps)
	each := min(v.channels, ceilDiv(96, taps))
	parts := ceilDiv(v.channels, each)
	return batches(v.images*v.groups*parts, each*taps*v.out*ceilDiv(v.filters, flopsPerElement), func(c *Call, w *worker, i int) {
		n, first := i/parts, i%parts*each
		channels := min(each, v.channels-first)
		g := matrix[T]{data: view[T](c.args[0])[n*v.filters*v.out:], stride: v.out}
		filters := matrix[T]{data: view[T](c.args[1])[n%v.groups*v.filters*v.depth():], stride: v.depth(), transposed: true}
		columns := sized[T](&w.columns, channels*taps*v.out)
		multiply(w, columns, v.out, filters, g, block{i: first * taps, rows: channels * taps, cols: v.out, depth: v.filters})
		dx := view[T](c.dst)[(n*v.channels+first)*v.in:][:channels*v.in]
		clear(dx)
		for r := range channels * taps {
			spread(&v.slide, r%taps, dx[r/taps*v.in:], columns[r*v.out:])
		}
	})
}

func (numbers[T]) convWeights(v *convolution) Func {
	multiply, depth := multiplierFor[T](), v.depth()
	return newGrid(v.groups, v.filters, depth, v.images*v.out).blocks(func(c *Call, w *worker, group int, p block) {
		dw := view[T](c.dst)[(group*v.filters+p.i)*depth+p.j:]
		for n := group; n < v.images*v.groups; n += v.groups {
			x, g := view[T](c.args[0])[n*v.channels*v.in:], view[T](c.args[1])[n*v.filters*v.out:]
			for k := 0; k < v.out; k += depthBlock {
				part := block{i: p.i, rows: p.rows, cols: p.cols, depth: min(depthBlock, v.out-k), add: n > group || k > 0}
				columns := sized[T](&w.columns, p.cols*part.depth)
				unfold(&v.slide, columns, x, p.j, p.cols, k, part.depth)
				multiply(w, dw, depth, matrix[T]{data: g[k:], stride: v.out}, matrix[T]{data: columns, stride: part.depth, transposed: true}, part)
			}
		}
	})
}
