package tensor

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"github.com/passmgr/passmgr/core/diag"
)

// mappings holds the latest mapping of each path. None is ever undone, because
// tensors may point into it; a mapping costs addresses, not memory.
var mappings = struct {
	sync.Mutex
	byPath map[string]mapping
}{byPath: map[string]mapping{}}

type mapping struct {
	info  fs.FileInfo
	bytes []byte
}

// Map returns a file's contents without reading them: pages are fetched as they
// are used. The bytes are read-only and stay valid until the process ends,
// unless the file is overwritten in place. Calls for one file share a mapping.
func Map(path string) ([]byte, error) {
	info, err := os.Stat(path) // before opening, which blocks on a pipe
	if err != nil {
		return nil, fileError(path, err)
	}
	if !info.Mode().IsRegular() {
		return nil, diag.Input("not a regular file").In(path)
	}
	if info.Size() > math.MaxInt {
		return nil, diag.Input("%d bytes are too many for a 32-bit program", info.Size()).In(path)
	}
	if info.Size() == 0 {
		return nil, nil
	}
	mappings.Lock()
	defer mappings.Unlock()
	if m, ok := mappings.byPath[path]; ok && os.SameFile(m.info, info) && m.info.Size() == info.Size() && m.info.ModTime().Equal(info.ModTime()) {
		return m.bytes, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fileError(path, err)
	}
	defer file.Close()
	bytes, err := mapFile(file, int(info.Size()))
	if err != nil {
		return nil, fileError(path, err)
	}
	mappings.byPath[path] = mapping{info, bytes}
	return bytes, nil
}

func fileError(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // the position names the path
	}
	return diag.Input("cannot read the file: %w", err).In(path)
}

func (d *Data) loadFile() (*Tensor, error) {
	bytes, err := Map(d.File)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, diag.From(err).Hint("it holds tensor values; a model's external data belongs in the model's folder")
	} else if err != nil {
		return nil, err
	}
	size := d.Size()
	if d.Offset < 0 || size < 0 || d.Offset > int64(len(bytes)-size) {
		return nil, diag.Input("the file has %d bytes, too few for a tensor %s of %d bytes at offset %d",
			len(bytes), TypeString(d.DType, d.Shape), size, d.Offset).
			In(d.File).Hint("it may be cut short or belong to another model; copy or export it again")
	}
	mapped := bytes[d.Offset:][:size:size]
	t := aligned(&Tensor{d.DType, d.Shape, mapped})
	if unsafe.SliceData(t.Bytes) != unsafe.SliceData(mapped) {
		Release(mapped)
	}
	return t, nil
}

// anyAlignment says that the processor loads numbers from any address. Weights
// inside an ONNX file are rarely aligned, and copying them would double their memory.
const anyAlignment = runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64"

// aligned returns t, or a copy if the processor cannot use its elements where they are.
func aligned(t *Tensor) *Tensor {
	if !anyAlignment && len(t.Bytes) > 0 && address(t.Bytes)%uintptr(t.DType.Size()) != 0 {
		return t.Clone()
	}
	return t
}

// Release gives back the memory behind bytes if they lie in a mapped file, and
// otherwise does nothing. They stay valid, and are fetched again if used. Call
// it after copying a large tensor, so that its values are not held twice.
func Release(bytes []byte) {
	const around = 2 << 20 // using one page may have mapped this much on either side
	if len(bytes) == 0 {
		return
	}
	mappings.Lock()
	defer mappings.Unlock()
	for _, m := range mappings.byPath {
		if offset := address(bytes) - address(m.bytes); offset < uintptr(len(m.bytes)) {
			dropPages(m.bytes[int(offset)/around*around : min(len(m.bytes), int(offset)+len(bytes)+around)])
			return
		}
	}
}

func address(bytes []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(bytes))) }
