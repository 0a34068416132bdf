package onnx_test

import (
	"archive/zip"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/eval"
	"github.com/passmgr/passmgr/core/onnx"
	"github.com/passmgr/passmgr/core/onnx/internal/format"
	"github.com/passmgr/passmgr/core/tensor"
)

var otherCases = flag.String("cases", "", "a folder of further tests in ONNX's layout, such as its onnx/backend/test/data/node")

// ownCases returns the models of testdata/cases.txt, with ONNX Runtime's results.
func ownCases(t testing.TB) fs.FS {
	archive, err := zip.OpenReader("testdata/cases.zip")
	require.NoError(t, err)
	t.Cleanup(func() { archive.Close() })
	return archive
}

// modelsIn returns the bytes of each case's model, by the case's name.
func modelsIn(t testing.TB, cases fs.FS) map[string][]byte {
	paths, err := fs.Glob(cases, "*/model.onnx")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	models := map[string][]byte{}
	for _, p := range paths {
		models[path.Dir(p)], err = fs.ReadFile(cases, p)
		require.NoError(t, err)
	}
	return models
}

func TestOperatorsMatchONNXRuntime(t *testing.T) {
	cases := ownCases(t)
	for name, content := range modelsIn(t, cases) {
		t.Run(name, func(t *testing.T) { require.NoError(t, checkCase(t, cases, name, content)) })
	}
}

// A refusal skips one of these cases, since they include what is not supported.
func TestOtherCases(t *testing.T) {
	if *otherCases == "" {
		t.Skip("no folder was given with -cases")
	}
	cases := os.DirFS(*otherCases)
	for name, content := range modelsIn(t, cases) {
		t.Run(name, func(t *testing.T) {
			err := checkCase(t, cases, name, content)
			if e, ok := errors.AsType[*diag.Error](err); ok && e.Kind == diag.BadInput {
				t.Skip(err)
			}
			require.NoError(t, err)
		})
	}
}

func checkCase(t *testing.T, cases fs.FS, name string, content []byte) error {
	model, err := onnx.Decode(name, content)
	if err != nil {
		return err
	}
	read := func(role string, ports []onnx.Port) (map[string]*tensor.Tensor, error) {
		tensors := map[string]*tensor.Tensor{}
		for i, port := range ports {
			file, err := fs.ReadFile(cases, fmt.Sprintf("%s/test_data_set_0/%s_%d.pb", name, role, i))
			require.NoError(t, err)
			stored, err := format.DecodeTensor(file)
			if err == nil {
				tensors[port.Name], err = stored.Load(&format.Source{})
			}
			if err != nil {
				return nil, diag.Input("%s %q: %w", role, port.Name, err)
			}
		}
		return tensors, nil
	}
	inputs, err := read("input", model.Inputs)
	if err != nil {
		return err
	}
	got, err := infer(t, model, inputs)
	if err != nil {
		return err
	}
	want, err := read("output", model.Outputs)
	for output, y := range want {
		assert.NoError(t, tensor.Compare(got[output], y, toleranceFor(y.DType)).Err(), output)
	}
	return err
}

func toleranceFor(dtype tensor.DType) tensor.Tolerance {
	switch dtype {
	case tensor.F16:
		return tensor.Tolerance{Abs: 2e-3, Rel: 4e-3}
	case tensor.BF16:
		return tensor.Tolerance{Abs: 1e-2, Rel: 2e-2}
	}
	return tensor.Tolerance{Abs: 1e-6, Rel: 1e-3, Scale: 1e-5}
}

// infer imports a model for some data, and returns its outputs for that.
func infer(t *testing.T, model *onnx.Model, inputs map[string]*tensor.Tensor) (map[string]*tensor.Tensor, error) {
	o := onnx.Options{Shapes: map[string][]int{}, Value: func(name string) (*tensor.Tensor, error) { return inputs[name], nil }}
	for name, x := range inputs {
		o.Shapes[name] = x.Shape
	}
	m, err := model.Import(t.Context(), o)
	if err != nil {
		return nil, err
	}
	require.NoError(t, m.Verify())
	batches := eval.Batches{}
	for name, x := range inputs {
		if m.Input(name) != nil {
			batches[name] = []*tensor.Tensor{x}
		}
	}
	result, err := eval.Run(t.Context(), m, 1, batches)
	require.NoError(t, err)
	outputs := map[string]*tensor.Tensor{}
	for name, list := range result.Outputs {
		outputs[name] = list[0]
	}
	return outputs, nil
}
