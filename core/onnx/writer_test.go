package onnx_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/onnx"
	"github.com/passmgr/passmgr/core/tensor"
)

// This file writes small models, with the field numbers of onnx.proto.

// fields is a run of encoded fields.
type fields = []byte

func nested(number protowire.Number, parts ...fields) fields {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

func text(number protowire.Number, values ...string) (f fields) {
	for _, s := range values {
		f = append(f, nested(number, []byte(s))...)
	}
	return f
}

func numbers(number protowire.Number, values ...int) (f fields) {
	for _, v := range values {
		f = protowire.AppendVarint(protowire.AppendTag(f, number, protowire.VarintType), uint64(v))
	}
	return f
}

var elementTypes = map[tensor.DType]int{tensor.F32: 1, tensor.I64: 7, tensor.Bool: 9, tensor.F16: 10}

// model returns a model of the given opset. Fields of the model itself may be appended to it.
func model(opset int, graph ...fields) fields {
	return slices.Concat(numbers(1, 10), nested(7, graph...), nested(8, numbers(2, opset)))
}

func metadata(key, value string) fields { return nested(14, text(1, key), text(2, value)) }

// function defines an operator from x to y.
func function(name string, nodes ...fields) fields {
	f := slices.Concat(text(1, name), text(4, "x"), text(5, "y"))
	for _, n := range nodes {
		f = append(protowire.AppendTag(f, 7, protowire.BytesType), n[1:]...) // a graph's field, renumbered
	}
	return nested(25, f)
}

// input declares a tensor. A dimension is a size or a symbol.
func input(name string, dtype tensor.DType, dims ...any) fields {
	var shape fields
	for _, d := range dims {
		if size, fixed := d.(int); fixed {
			shape = append(shape, nested(1, numbers(1, size))...)
		} else {
			shape = append(shape, nested(1, text(2, d.(string)))...)
		}
	}
	return nested(11, text(1, name), nested(2, nested(1, numbers(1, elementTypes[dtype]), nested(2, shape))))
}

// ports lists untyped inputs and outputs, as in "a b -> c".
func ports(signature string) (f fields) {
	inputs, outputs, _ := strings.Cut(signature, "->")
	for i, names := range []string{inputs, outputs} {
		for name := range strings.FieldsSeq(names) {
			f = append(f, nested(protowire.Number(11+i), text(1, name))...)
		}
	}
	return f
}

func tensorHeader(name string, dtype tensor.DType, shape ...int) fields {
	return slices.Concat(numbers(1, shape...), numbers(2, elementTypes[dtype]), text(8, name))
}

func initializer(name string, t *tensor.Tensor) fields {
	return nested(5, tensorHeader(name, t.DType, t.Shape...), nested(9, t.Bytes))
}

func floats(name string, values ...float32) fields { return initializer(name, tensor.Of(values)) }
func ints(name string, values ...int64) fields     { return initializer(name, tensor.Of(values)) }
func truth(name string) fields                     { return initializer(name, tensor.Scalar(tensor.Bool, 1)) }

func external(name, location string, offset int, shape ...int) fields {
	return nested(5, tensorHeader(name, tensor.F32, shape...), numbers(14, 1),
		nested(13, text(1, "location"), text(2, location)), nested(13, text(1, "offset"), text(2, fmt.Sprint(offset))))
}

// with holds attributes: an int, []int, float64, string, []string or a graph's fields.
type with map[string]any

// node reads "outputs = [domain:]Op inputs", where _ leaves an input out. It is named after its first output.
func node(statement string, attributes ...with) fields {
	left, right, _ := strings.Cut(statement, "=")
	outputs, words := strings.Fields(left), strings.Fields(right)
	f := slices.Concat(text(2, outputs...), text(3, outputs[0]), text(4, words[0]))
	if domain, op, found := strings.Cut(words[0], ":"); found {
		f = slices.Concat(f, text(4, op), text(7, domain))
	}
	for _, name := range words[1:] {
		f = append(f, text(1, strings.TrimPrefix(name, "_"))...)
	}
	for _, list := range attributes {
		for _, name := range slices.Sorted(maps.Keys(list)) {
			f = append(f, nested(5, text(1, name), attributeValue(list[name]))...)
		}
	}
	return nested(1, f)
}

func attributeValue(value any) fields {
	switch v := value.(type) {
	case int:
		return numbers(3, v)
	case []int:
		return numbers(8, v...)
	case float64:
		return protowire.AppendFixed32(protowire.AppendTag(nil, 2, protowire.Fixed32Type), math.Float32bits(float32(v)))
	case string:
		return text(4, v)
	case []string:
		return text(9, v...)
	}
	return nested(6, value.(fields))
}

func graph(parts ...fields) fields { return slices.Concat(parts...) }

// oneToOne returns a model of opset 18 from x, which is f32[2,3], to y.
func oneToOne(parts ...fields) fields {
	return model(18, input("x", tensor.F32, 2, 3), ports("-> y"), graph(parts...))
}

func tryImport(t testing.TB, content []byte, o onnx.Options) (*ir.Module, error) {
	m, err := onnx.Decode("test.onnx", content)
	if err != nil {
		return nil, err
	}
	return m.Import(t.Context(), o)
}

// mustImport also returns the warnings, one to a line.
func mustImport(t testing.TB, content []byte, o onnx.Options) (m *ir.Module, warnings string) {
	o.Warn = func(message string) { warnings += message + "\n" }
	m, err := tryImport(t, content, o)
	require.NoError(t, err)
	require.NoError(t, m.Verify())
	return m, warnings
}
