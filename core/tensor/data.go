package tensor

// Data says where a tensor's values are, without reading them. Weights stay in
// their files this way from import until a backend needs them.
type Data struct {
	DType DType
	Shape []int

	// The values are at Offset in File or, when File is empty, in Bytes.
	File   string
	Offset int64
	Bytes  []byte
}

// Data returns a reference to t's values.
func (t *Tensor) Data() *Data { return &Data{DType: t.DType, Shape: t.Shape, Bytes: t.Bytes} }

// Size returns the number of bytes the values take.
func (d *Data) Size() int { return Count(d.Shape) * d.DType.Size() }

// Load returns the values, mapping their file on first use. They must not be modified.
func (d *Data) Load() (*Tensor, error) {
	if d.File == "" {
		return aligned(&Tensor{d.DType, d.Shape, d.Bytes}), nil
	}
	return d.loadFile()
}
