// Package atomicfile replaces files so that a crash or a full disk leaves the old ones whole.
package atomicfile

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/passmgr/passmgr/core/diag"
)

// Batch is a set of files that replace earlier ones only when all are complete.
// The zero Batch is ready to use.
type Batch struct {
	staged [][2]string // temporary and final path
}

// Write replaces one file with what write produces, making its folder if need be.
func Write(path string, write func(io.Writer) error) error {
	var b Batch
	defer b.Discard()
	if err := b.Add(path, write); err != nil {
		return err
	}
	return b.Commit()
}

// Output is [Write] for a path that the user named, as they would after a
// shell's >. It follows links, and writes straight into a device or a pipe.
func Output(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			path = target
		}
		return Write(path, write)
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return failed(path, err)
	}
	if err := cmp.Or(write(file), file.Close()); err != nil {
		return failed(path, err)
	}
	return nil
}

// Bytes returns a function that writes content.
func Bytes(content []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
}

// Add writes the future content of path beside it, making its folder if need be.
func (b *Batch) Add(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return diag.Input("this is a folder, device or pipe, where a file is to be written").In(path).Hint("move it, or write elsewhere")
	}
	dir, name := filepath.Split(path)
	if err := os.MkdirAll(filepath.Clean(dir), 0o777); err != nil {
		return failed(path, err)
	}
	removeAbandoned(dir, name)
	// os.CreateTemp would make the file private, whatever the user's umask.
	temporary := filepath.Join(dir, fmt.Sprintf(".%s.%08x.tmp", name, rand.Uint32()))
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return failed(path, err)
	}
	defer file.Close() // after the checked Close below, this does nothing
	b.staged = append(b.staged, [2]string{temporary, path})
	buffered := bufio.NewWriterSize(file, 1<<16)
	for _, step := range []func() error{func() error { return write(buffered) }, buffered.Flush, file.Sync, file.Close} {
		if err := step(); err != nil {
			return failed(path, err)
		}
	}
	return nil
}

// Commit puts the files in place.
func (b *Batch) Commit() error {
	for len(b.staged) > 0 {
		if err := os.Rename(b.staged[0][0], b.staged[0][1]); err != nil {
			return failed(b.staged[0][1], err)
		}
		b.staged = b.staged[1:]
	}
	return nil
}

// Discard removes the files that have not been committed.
func (b *Batch) Discard() {
	for _, paths := range b.staged {
		os.Remove(paths[0]) // nothing more can be done if this fails
	}
	b.staged = nil
}

// removeAbandoned frees the space of temporary files that a killed process left for name.
func removeAbandoned(dir, name string) {
	const idle = 10 * time.Minute // a file that is still being written is newer than this
	ours := regexp.MustCompile(`^\.` + regexp.QuoteMeta(strings.ToValidUTF8(name, "")) + `\.[0-9a-f]{8}\.tmp$`)
	entries, _ := os.ReadDir(filepath.Clean(dir))
	for _, entry := range entries {
		if !ours.MatchString(entry.Name()) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > idle {
			os.Remove(filepath.Join(dir, entry.Name())) // it does no harm if it stays
		}
	}
}

func failed(path string, err error) error {
	if _, ok := errors.AsType[*diag.Error](err); ok {
		return err
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return diag.New(diag.Failed, "cannot write: %w", err).In(path).Hint("check the folder's free space and permissions; any earlier file is unchanged")
}
