package lower

import (
	"github.com/passmgr/passmgr/core/onnx/internal/format"
	"github.com/passmgr/passmgr/core/tensor"
)

// graphcoreOperators lists the operators that PopART's builder and PopTorch put in models.
func graphcoreOperators() []Operator {
	const dynamic, inRange = "axes noOverlap sizes", "the part must lie within the tensor; it does not wrap around"
	list := []Operator{
		op("Atan2", 2, "", binary((*expr).atan2)),
		op("BatchNormalization", 5, "epsilon momentum spatial unbiased_variance", batchNorm),
		op("BitwiseAnd", 2, "", binary((*expr).and)),
		op("BitwiseNot", 1, "", unary((*expr).not)),
		op("BitwiseOr", 2, "", binary((*expr).or)),
		op("BitwiseXnor", 2, "", binary(func(a, b *expr) *expr { return a.xor(b).not() })),
		op("BitwiseXor", 2, "", binary((*expr).xor)),
		op("Call", variadic, "callee num_outputs", func(n *node) value { return n.setAll(n.call(n.subgraph("callee"), n.args...)) }),
		op("DepthToSpace", 1, "blocksize mode", depthToSpace),
		op("Detach", 1, "", unary((*expr).detach)),
		op("DynamicAdd", 3, dynamic, updating(func(n *node, old *expr) *expr { return old.add(n.in(2).reshape(old.shape...)) })).noting(inRange),
		op("DynamicSlice", 2, dynamic, func(n *node) value { return n.dynamicParts()[len(n.ints("axes"))] }).noting(inRange),
		op("DynamicUpdate", 3, dynamic, updating(func(n *node, old *expr) *expr { return n.in(2).reshape(old.shape...) })).noting(inRange),
		op("DynamicZero", 2, dynamic, updating(func(n *node, old *expr) *expr { return n.full(old.dtype, old.shape, 0) })).noting(inRange),
		op("Expm1", 1, "", unary((*expr).expm1)),
		op("Fmod", 2, "", binary((*expr).rem)),
		op("Gelu", 1, "", unary(func(x *expr) *expr { return x.gelu(true) })),
		op("GeluErf", 1, "", unary(func(x *expr) *expr { return x.gelu(false) })),
		op("GroupNormalization", 3, "epsilon num_groups", groupNormWithMoments),
		op("IdentityLoss", 1, "reduction", wide(func(n *node) value { return n.reduceAll(n.in(0)) })),
		op("IncrementMod", 1, "increment modulus", func(n *node) value {
			return n.in(0).plus(n.float("increment", 0)).rem(n.in(0).like(n.float("modulus", 0)))
		}),
		op("Init", 0, "batch_axis data_type init_type shape tensor_type", func(n *node) value { return n.full(n.dtype("data_type", 0), n.ints("shape"), 0) }),
		op("L1", 1, "lambda reduction", wide(func(n *node) value { return n.reduceAll(n.in(0).abs()).times(n.float("lambda", 1)) })),
		op("Log1p", 1, "", unary((*expr).log1p)),
		op("NearbyInt", 1, "", unary((*expr).round)),
		op("Nll", 2, "ignoreIndex inputIsLogProbability reduction", wide(nll)),
		op("Nop", 1, "", identity),
		op("PrintTensor", 1, "closeBracket digits edgeItems floatFormat maxLineWidth openBracket print_gradient separator summariseThreshold title",
			printTensor).noting("prints nothing"),
		op("Remainder", 2, "", binary(modulo)),
		op("Reshape", 1, "shape", reshape),
		op("Reverse", 1, "dimensions", reverse),
		op("Round", 1, "", unary(roundAway)),
		op("Scale", 1, "scale", func(n *node) value { return scaled(n.in(0), n.float("scale", 1)) }),
		op("ScaledAdd", 2, "scale0 scale1", func(n *node) value {
			return scaled(n.in(0), n.float("scale0", 1)).add(scaled(n.in(1), n.float("scale1", 1)))
		}),
		op("ShapedDropout", 1, "ratio shape", shapedDropout),
		op("Slice", 1, "axes ends starts", slice),
		op("Square", 1, "", unary((*expr).square)),
		op("Subsample", 1, "strides", subsample),
		op("Swish", 1, "", unary(func(x *expr) *expr { return swish(x, 1) })),
		op("TensorRemap", 2, "remap_type", identity),
	}
	for i, o := range list {
		list[i] = o.in("ai.graphcore")
	}
	return list
}

// dynamicParts returns input 0, and then what is left of it after slicing each
// of the node's axes in turn, from the starts in input 1.
func (n *node) dynamicParts() []*expr {
	parts, sizes := []*expr{n.in(0)}, n.ints("sizes")
	axes := axesOf(n.ints("axes"), n.in(0).rank())
	checkExtents("sizes", sizes, len(axes), 0)
	for i, axis := range axes {
		parts = append(parts, parts[i].dynamicSlice(axis, n.dynamicStart(i), sizes[i]))
	}
	return parts
}

func (n *node) dynamicStart(i int) *expr { return n.in(1).reshape(len(n.ints("axes"))).at(0, i) }

// updating lowers an operator that replaces the part that DynamicSlice would return.
func updating(replacement func(n *node, old *expr) *expr) lowering {
	return func(n *node) value {
		parts, axes := n.dynamicParts(), axesOf(n.ints("axes"), n.in(0).rank())
		y := replacement(n, parts[len(axes)])
		for i := len(axes) - 1; i >= 0; i-- {
			y = parts[i].dynamicUpdate(axes[i], n.dynamicStart(i), y)
		}
		return y
	}
}

func groupNormWithMoments(n *node) value {
	x := n.channels(0)
	mean, variance := moments(n.byGroup(x).widen(), 2)
	n.set(1, mean.merge(0, 3).cast(x.dtype))
	n.set(2, variance.plus(n.epsilon()).sqrt().reciprocal().merge(0, 3).cast(x.dtype))
	return groupNorm(n)
}

// reduceAll reduces losses as the node says.
func (n *node) reduceAll(losses *expr) *expr {
	return n.reduceCounted(losses, losses.like(float64(losses.count())))
}

func (n *node) reduceCounted(losses, count *expr) *expr {
	return reduceLoss(losses, count, map[string]string{"Mean": "mean", "Sum": "sum"}[n.choice("reduction", "Mean", "Sum", "None")])
}

// nll differs from ONNX's loss: classes are on the last axis, and a mean over no labels is 0.
func nll(n *node) value {
	x := n.ranked(0, 1, format.MaxRank)
	labels, counted := n.labels("ignoreIndex")
	picked := pick(x, labels, x.rank()-1)
	if !n.flag("inputIsLogProbability") {
		const leastProbability = 1e-7
		picked = picked.max(x.like(leastProbability)).log()
	}
	return n.reduceCounted(where(counted, picked.neg(), x.like(0)), counted.cast(x.dtype).total().max(x.like(1)))
}

func printTensor(n *node) value {
	n.warn(`PrintTensor prints nothing; use pass "output" to get a tensor's values`)
	return n.in(0)
}

func reverse(n *node) value {
	x := n.in(0)
	for _, axis := range axesOf(n.ints("dimensions"), x.rank()) {
		x = x.reverse(axis)
	}
	return x
}

func shapedDropout(n *node) value {
	if !n.Training {
		return n.in(0)
	}
	y, _ := n.drop(n.in(0), n.scalar(tensor.F32, n.float("ratio", 0.5)), n.ints("shape"))
	return y
}

func subsample(n *node) value {
	x := n.in(0)
	for axis, step := range n.extents("strides", x.rank(), 1) {
		x = x.stride(axis, 0, x.shape[axis], step)
	}
	return x
}
