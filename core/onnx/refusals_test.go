package onnx_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/onnx"
	"github.com/passmgr/passmgr/core/tensor"
)

func assertRefused(t *testing.T, err error, words ...string) {
	t.Helper()
	require.Error(t, err)
	assert.Equal(t, diag.BadInput, diag.From(err).Kind, err)
	for _, word := range words {
		assert.ErrorContains(t, err, word)
	}
}

func TestRefusalsSayWhereAndWhy(t *testing.T) {
	valid := oneToOne(node("y = Relu x"))
	for name, c := range map[string]struct {
		model []byte
		words []string
	}{
		"empty":       {nil, []string{"empty"}},
		"cut short":   {valid[:len(valid)/2], []string{"cut short"}},
		"LFS pointer": {[]byte("version https://git-lfs.github.com/spec/v1\n"), []string{"git lfs pull"}},
		"web page":    {[]byte("\n<!DOCTYPE html><title>404</title>"), []string{"HTML"}},
		"checkpoint":  {[]byte("PK\x03\x04\x00\x00archive/data.pkl"), []string{"PyTorch", "torch.onnx.export"}},
		"pickle":      {[]byte("\x80\x02\x8a\x0a"), []string{"pickle"}},
		"safetensors": {[]byte("\x20\x00\x00\x00\x00\x00\x00\x00{\"w\":"), []string{"safetensors"}},
		"a tensor":    {numbers(1, 2, 3), []string{"no ONNX graph"}},

		"all unknown operators at once": {
			oneToOne(node("/head/a = Unique x"), node("b = Unique /head/a"), node("y = com.example:Fused b")),
			[]string{"Unique, com.example.Fused", `node "/head/a" in layer head and 1 more: the shape of its result depends on the data`}},
		"shape from the data": {
			model(18, input("x", tensor.F32, 100, 100), node("/head/select/at = NonZero x"), ports("-> /head/select/at")),
			[]string{"NonZero", "in layer head.select", `depends on the data in input "x"`}},
		"shape from an input, without data": {
			oneToOne(input("size", tensor.I64, 2), node("y = Reshape x size")), []string{`input "size"`, "add a data block"}},
		"inside a subgraph": {
			oneToOne(truth("c"), node("y = If c", with{"then_branch": graph(node("a = Transpose x", with{"perm": []int{0}}), ports("-> a")), "else_branch": ports("-> x")})),
			[]string{"Transpose", `node "a"`, `inside If node "y"`}},
		"unknown attribute":  {oneToOne(node("y = Relu x", with{"leak": 0.1})), []string{`"leak" is not supported`}},
		"unknown mode":       {oneToOne(node("y = Gelu x", with{"approximate": "fast"})), []string{"not one of none, tanh"}},
		"unsupported type":   {oneToOne(node("y = Cast x", with{"to": 17})), []string{"float8e4m3fn"}},
		"mismatched shapes":  {oneToOne(node("y = MatMul x x")), []string{"MatMul", "f32[2,3]"}},
		"undefined tensor":   {oneToOne(node("y = Add x z")), []string{`"z"`}},
		"defined twice":      {oneToOne(node("y = Relu x"), node("y = Neg x")), []string{"defined twice"}},
		"cycle":              {oneToOne(node("a = Add x y"), node("y = Relu a")), []string{"depends on itself"}},
		"sequence as output": {oneToOne(node("y = SequenceConstruct x")), []string{"only tensors"}},
		"kernel too large": {
			model(18, input("x", tensor.F32, 1, 1, 3), ports("-> y"), node("y = MaxPool x", with{"kernel_shape": []int{4}, "ceil_mode": 1})),
			[]string{"does not fit"}},
		"state of the wrong rank": {
			model(27, input("x", tensor.F32, 1, 1, 1), input("past", tensor.F32, 2), ports("-> y"), node("y = CausalConvWithState x x _ past")),
			[]string{"past state is f32[2]"}},
		"control characters": {oneToOne(node("y = \x1b[2J x")), []string{`"\x1b[2J"`}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := tryImport(t, c.model, onnx.Options{})
			assertRefused(t, err, append(c.words, "test.onnx")...)
		})
	}
}

func TestWhatNoOutputNeedsMayBeUnsupported(t *testing.T) {
	mustImport(t, oneToOne(node("unused = Unique x"), truth("c"),
		node("y = If c", with{"then_branch": ports("-> x"), "else_branch": graph(node("a = Unique x"), ports("-> a"))})), onnx.Options{})
}

func TestOpenDimensions(t *testing.T) {
	content := model(18, input("x", tensor.F32, "batch", "time"), node("y = Relu x"), ports("-> y"))
	shape := func(o onnx.Options) []int {
		m, _ := mustImport(t, content, o)
		return m.Input("x").Type.Shape
	}
	data := map[string][]int{"x": {40, 7}}
	assert.Equal(t, []int{1, 5}, shape(onnx.Options{Dims: map[string]int{"time": 5}}))
	assert.Equal(t, []int{4, 7}, shape(onnx.Options{MicroBatch: 4, Shapes: data}))
	assert.Equal(t, []int{40, 7}, shape(onnx.Options{Shapes: data}))

	for words, o := range map[string]onnx.Options{
		`dims = { "time" = 128 }`: {},
		`"time"`:                  {Dims: map[string]int{"tmie": 5}},
		"dims sets time to 5":     {Dims: map[string]int{"time": 5}, Shapes: data},
		"the shape [40]":          {Shapes: map[string][]int{"x": {40}}},
	} {
		_, err := tryImport(t, content, o)
		assertRefused(t, err, words)
	}
	_, err := tryImport(t, oneToOne(node("y = Relu x")), onnx.Options{MicroBatch: 4})
	assertRefused(t, err, "use micro_batch = 2")
}

func TestInputThatDecidesAShapeAndIsComputedWithWarns(t *testing.T) {
	value := func(string) (*tensor.Tensor, error) { return tensor.Of([]int64{3, 2}), nil }
	parts := graph(input("size", tensor.I64, 2), node("y = Reshape x size"))
	m, warnings := mustImport(t, oneToOne(parts), onnx.Options{Value: value})
	assert.Nil(t, m.Input("size"), "no other value can be fed")
	assert.Empty(t, warnings)
	_, warnings = mustImport(t, oneToOne(parts, node("z = Neg size"), ports("-> z")), onnx.Options{Value: value})
	assert.Contains(t, warnings, "only for the data that it was compiled with")
}

func TestImportStopsWhenCancelled(t *testing.T) {
	m, err := onnx.Decode("test.onnx", oneToOne(node("y = Relu x")))
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = m.Import(ctx, onnx.Options{})
	assert.ErrorIs(t, err, context.Canceled)
}

func writeFile(t *testing.T, folder, name string, content []byte) string {
	path := filepath.Join(folder, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(t, os.WriteFile(path, content, 0o666))
	return path
}

func TestExternalDataStaysInTheFolder(t *testing.T) {
	root, weights := t.TempDir(), tensor.Of([]float32{9, 1, 2, 3}).Bytes
	outside := writeFile(t, root, "outside.bin", weights)
	writeFile(t, root, "model/sub/w.bin", weights)
	writeFile(t, root, "model/short.bin", weights[:8])
	open := func(location string) error {
		// A new name each time, as a file that is mapped must not change.
		file, err := os.CreateTemp(filepath.Join(root, "model"), "*.onnx")
		require.NoError(t, err)
		_, err = file.Write(oneToOne(external("w", location, 4, 3), node("y = Add x w")))
		require.NoError(t, err)
		require.NoError(t, file.Close())
		model, err := onnx.Open(file.Name())
		require.NoError(t, err)
		m, err := model.Import(t.Context(), onnx.Options{})
		if err != nil {
			return err
		}
		return onnx.CheckWeights(m)
	}
	assert.NoError(t, open("sub/w.bin"))
	assert.NoError(t, open(`sub\w.bin`))
	assertRefused(t, open("short.bin"), "cut short")
	assertRefused(t, open("absent.bin"), "absent.bin", "missing")
	assertRefused(t, open("sub"), "not in a regular file")
	for _, location := range []string{outside, "../outside.bin", `..\outside.bin`, "sub/../../outside.bin"} {
		assertRefused(t, open(location), "outside the model's folder")
	}
	if err := os.Symlink(root, filepath.Join(root, "model/link")); err != nil {
		t.Skip(err)
	}
	assertRefused(t, open("link/outside.bin"), "outside the model's folder")
}
