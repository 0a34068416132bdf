// Package wire converts between passmgr's own types and the messages of plugin.proto.
//
// Nothing that is decoded is trusted: every index and length is checked. A
// module that decodes may still break the IR's rules, which [ir.Module.Verify] checks.
package wire

import (
	"fmt"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/plugin/internal/pb"
	"github.com/passmgr/passmgr/core/tensor"
)

// malformed travels as a panic up to [try], which keeps the loops over columns plain.
type malformed struct{ error }

func fail(format string, args ...any) { panic(malformed{fmt.Errorf(format, args...)}) }

// try returns the error that work failed with, here or in package ir.
func try(work func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case malformed:
			err = r.error
		default:
			panic(r)
		}
	}()
	return ir.Try(work)
}

func invalidIR(err error) error { return diag.New(diag.Failed, "invalid IR: %w", err) }

// The low two bits of a symbol.
const (
	symbolVar = iota + 1
	symbolStream
	symbolFunc
)

func encodeType(dtype tensor.DType, shape []int) *pb.Type {
	return &pb.Type{Dtype: dtype.String(), Shape: convert[int64](shape)}
}

func decodeType(t *pb.Type) *ir.Type {
	return ir.TypeOf(decodeDType(t.GetDtype()), convert[int](t.GetShape())...)
}

func decodeDType(name string) tensor.DType {
	dtype, ok := tensor.ParseDType(name)
	if !ok {
		fail("there is no element type %q", name)
	}
	return dtype
}

func convert[To, From int | int64](from []From) []To {
	to := make([]To, len(from))
	for i, n := range from {
		to[i] = To(n)
	}
	return to
}

// each maps a list, and keeps nil apart from empty.
func each[From, To any](from []From, f func(From) To) []To {
	if from == nil {
		return nil
	}
	to := make([]To, len(from))
	for i, item := range from {
		to[i] = f(item)
	}
	return to
}
