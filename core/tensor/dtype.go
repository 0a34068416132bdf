package tensor

import "fmt"

// DType is the type of a tensor's elements.
type DType uint8

// The element types. The zero DType is not valid.
const (
	Bool DType = iota + 1
	I8
	I16
	I32
	I64
	U8
	U16
	U32
	U64
	F16
	BF16
	F32
	F64
)

var dtypes = [...]struct {
	name string
	size int
}{
	Bool: {"bool", 1},
	I8:   {"i8", 1}, I16: {"i16", 2}, I32: {"i32", 4}, I64: {"i64", 8},
	U8: {"u8", 1}, U16: {"u16", 2}, U32: {"u32", 4}, U64: {"u64", 8},
	F16: {"f16", 2}, BF16: {"bf16", 2}, F32: {"f32", 4}, F64: {"f64", 8},
}

// ParseDType is the inverse of [DType.String].
func ParseDType(name string) (DType, bool) {
	for d := Bool; d <= F64; d++ {
		if dtypes[d].name == name {
			return d, true
		}
	}
	return 0, false
}

func (d DType) String() string {
	if !d.Valid() {
		return fmt.Sprintf("dtype(%d)", d)
	}
	return dtypes[d].name
}

// Valid reports whether d is one of the element types.
func (d DType) Valid() bool { return Bool <= d && d <= F64 }

// Size returns the bytes in one element.
func (d DType) Size() int { return dtypes[d].size }

// IsFloat reports whether d is a floating-point type.
func (d DType) IsFloat() bool { return F16 <= d && d <= F64 }

// IsInt reports whether d is an integer type, signed or not.
func (d DType) IsInt() bool { return I8 <= d && d <= U64 }

// IsUnsigned reports whether d is an unsigned integer type.
func (d DType) IsUnsigned() bool { return U8 <= d && d <= U64 }
