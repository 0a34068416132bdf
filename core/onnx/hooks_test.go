package onnx

import "github.com/passmgr/passmgr/core/tensor"

// WithWeightsWithin lets a test pass the limit on a file's size without writing gigabytes.
func (m *Model) WithWeightsWithin(name string, weights map[string]*tensor.Tensor, limit int) ([]File, error) {
	return m.withWeights(name, weights, limit)
}
