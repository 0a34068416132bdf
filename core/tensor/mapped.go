package tensor

import (
	"os"

	"github.com/passmgr/passmgr/core/diag"
)

func (d *Data) loadFile() (*Tensor, error) {
	file, err := os.Open(d.File)
	if err != nil {
		return nil, diag.Input("cannot read tensor data: %w", err)
	}
	defer file.Close()
	t := New(d.DType, d.Shape...)
	if _, err := file.ReadAt(t.Bytes, d.Offset); err != nil {
		return nil, diag.Input("cannot read tensor data: %w", err).In(d.File)
	}
	return t, nil
}
