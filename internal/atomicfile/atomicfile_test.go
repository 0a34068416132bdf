package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFailureLeavesEveryEarlierFile(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "out")
	first := filepath.Join(dir, "first")
	require.NoError(t, Write(first, Bytes([]byte("old"))))

	var b Batch
	require.NoError(t, b.Add(first, Bytes([]byte("new"))))
	err := b.Add(filepath.Join(dir, "second"), func(io.Writer) error { return errors.New("disk full") })
	assert.ErrorContains(t, err, "second: cannot write: disk full")
	b.Discard()

	content, err := os.ReadFile(first)
	require.NoError(t, err)
	assert.Equal(t, "old", string(content))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 1)
}
