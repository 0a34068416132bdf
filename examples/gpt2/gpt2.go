// Package gpt2 holds the example that `passmgr init` writes: a four-layer GPT-2
// with random weights, sequences for it to learn, and a config that trains it.
package gpt2

import "embed"

//go:generate go test -update

// Files holds the config, and all that it refers to.
//
//go:embed plugins.hcl model.onnx model.onnx.data train.npz validation.npz
var Files embed.FS
