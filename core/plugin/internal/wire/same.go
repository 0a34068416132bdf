package wire

import (
	"bytes"
	"math"
	"reflect"
	"slices"

	"github.com/passmgr/passmgr/core/plugin/internal/pb"
)

// Same reports whether two modules are equal, bit for bit. Unlike proto.Equal it
// tells 0 from -0, and takes each column whole, which is many times faster.
func Same(a, b *pb.Module) bool { return same(reflect.ValueOf(a), reflect.ValueOf(b)) }

func same(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return a.Elem().Type() == b.Elem().Type() && same(a.Elem(), b.Elem())
	case reflect.Struct:
		for i := range a.NumField() {
			if field := a.Field(i); field.CanInterface() && !same(field, b.Field(i)) { // the rest are protobuf's own
				return false
			}
		}
		return true
	case reflect.Slice:
		return a.Len() == b.Len() && (a.Len() == 0 || sameItems(a, b))
	case reflect.Float64:
		return math.Float64bits(a.Float()) == math.Float64bits(b.Float())
	}
	return a.Equal(b)
}

func sameItems(a, b reflect.Value) bool {
	switch column := a.Interface().(type) {
	case []byte:
		return bytes.Equal(column, b.Bytes())
	case [][]byte:
		return slices.EqualFunc(column, b.Interface().([][]byte), bytes.Equal)
	case []bool:
		return slices.Equal(column, b.Interface().([]bool))
	case []uint32:
		return slices.Equal(column, b.Interface().([]uint32))
	case []int64:
		return slices.Equal(column, b.Interface().([]int64))
	}
	for i := range a.Len() {
		if !same(a.Index(i), b.Index(i)) {
			return false
		}
	}
	return true
}
