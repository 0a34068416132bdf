//go:build !unix && !windows

package tensor

import (
	"io"
	"os"
)

func mapFile(file *os.File, size int) ([]byte, error) {
	bytes := New(U8, size).Bytes
	_, err := io.ReadFull(file, bytes)
	return bytes, err
}

func dropPages([]byte) {}
