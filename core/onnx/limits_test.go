package onnx_test

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/onnx"
	"github.com/passmgr/passmgr/core/onnx/internal/format"
	"github.com/passmgr/passmgr/core/tensor"
)

// loop returns a Loop from one tensor to another, whose body goes from a to b.
func loop(to, trips, from string, body ...fields) fields {
	return node(to+" = Loop "+trips+" _ "+from, with{"body": graph(ports("i go a -> go b"), graph(body...))})
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// The cap is on all that is ever allocated, so it bounds the time as well as the memory.
func TestPastALimitTheRefusalIsImmediate(t *testing.T) {
	const memoryCap = 32 << 20
	nest := node("y = Relu x")
	for range format.MaxNesting {
		nest = node("y = If c", with{"then_branch": graph(nest, ports("-> y"))})
	}
	doubling := slices.Concat(oneToOne(node("y = F30 x")), function("F0", node("y = Relu x")))
	for i := range 30 {
		doubling = append(doubling, function(fmt.Sprint("F", i+1), node(fmt.Sprintf("a = F%d x", i)), node(fmt.Sprintf("y = F%d a", i)))...)
	}
	sparse := nested(15, nested(1, tensorHeader("w", tensor.F32, 0)), nested(2, tensorHeader("", tensor.I64, 0)), numbers(3, 1<<35))
	claimed := func(shape ...int) fields {
		return oneToOne(nested(5, tensorHeader("w", tensor.F32, shape...)), node("y = Relu w"))
	}
	for words, content := range map[string][]byte{
		"more than 4194304 nodes":      oneToOne(bytes.Repeat(nested(1), format.MaxNodes+1)),
		"more than 1024 attributes":    oneToOne(nested(1, bytes.Repeat(nested(5), 1<<20))),
		"nested more than 32 deep":     oneToOne(truth("c"), nest),
		"a function calls itself":      slices.Concat(oneToOne(node("y = F x")), function("F", node("y = F x"))),
		"functions expand to more":     doubling,
		"rank 17":                      claimed(slices.Repeat([]int{1}, 17)...),
		"negative dimension":           claimed(-1),
		"takes 4000000000000 bytes":    claimed(1e6, 1e6),
		"a sparse tensor has":          oneToOne(sparse, node("y = Relu w")),
		"more than 1099511627776":      oneToOne(ints("size", 1<<31, 1<<31, 2, 3), node("y = Expand x size")),
		"1e+12 values":                 oneToOne(ints("zero", 0), ints("end", 1e12), ints("one", 1), node("y = Range zero end one")),
		"a constant of 1000000002":     oneToOne(ints("pads", 0, 0, 1e9, 0), node("y = Pad x pads", with{"mode": "edge"})),
		"too long for a list":          oneToOne(ints("size", 1e7), node("list = ConstantOfShape size"), node("y = Reshape x list")),
		"1000000000 trips":             oneToOne(ints("n", 1e9), loop("y", "n", "x", node("b = Neg a"))),
		"it never ends":                oneToOne(loop("y", "_", "x", node("b = Neg a"))),
		"its 60000 trips of":           oneToOne(ints("n", 60000), ints("m", 100), loop("y", "n", "x", loop("b", "m", "a", node("b = Neg a")))),
		"its 50000 trips of":           oneToOne(ints("n", 50000), loop("y", "n", "x", node("b = Neg a", with{"__note": make([]int, 1e5)}))),
		"100000 tensors in a sequence": model(18, input("x", tensor.F32, 100000), node("y = SplitToSequence x"), ports("-> y")),
		"100000 time steps":            model(18, input("x", tensor.F32, 100000, 1, 1), input("w", tensor.F32, 1, 1, 1), node("y = RNN x w w"), ports("-> y")),
	} {
		t.Run(words, func(t *testing.T) {
			var err error
			assert.Less(t, allocatedBy(func() { _, err = tryImport(t, content, onnx.Options{}) }), uint64(memoryCap))
			assertRefused(t, err, words)
		})
	}
}

func TestOversizedFileIsNotRead(t *testing.T) {
	path := writeFile(t, t.TempDir(), "big.onnx", oneToOne())
	require.NoError(t, os.Truncate(path, format.MaxFileBytes+1))
	_, err := onnx.Open(path)
	assertRefused(t, err, "external data")
}

// Large constants use up the budget for folding. Shapes must still be worked out after that.
func TestShapesFoldAfterLargeConstants(t *testing.T) {
	mustImport(t, model(18, input("x", tensor.F32, 2, 3), ports("-> y big"),
		ints("zero", 0), ints("end", 1<<20), ints("one", 1), ints("n", 20), node("range = Range zero end one"),
		loop("big", "n", "range", node("b = Neg a")),
		node("shape = Shape x"), node("size = ReduceProd shape"), node("y = Reshape x size")), onnx.Options{})
}
