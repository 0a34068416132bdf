package atomicfile

import (
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPipeIsNeverReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(path, 0o666))
	reader, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	require.NoError(t, err)
	defer reader.Close()
	assert.ErrorContains(t, Write(path, Bytes([]byte("refused"))), "device or pipe")
	require.NoError(t, Output(path, Bytes([]byte("sent"))))
	got, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.Equal(t, "sent", string(got))
}

func TestOutputFollowsALink(t *testing.T) {
	target, link := filepath.Join(t.TempDir(), "target"), filepath.Join(t.TempDir(), "link")
	require.NoError(t, Output(target, Bytes([]byte("old"))))
	require.NoError(t, os.Symlink(target, link))
	require.NoError(t, Output(link, Bytes([]byte("new"))))
	got, err := os.ReadFile(target)
	require.NoError(t, err)
	assert.Equal(t, "new", string(got))
}
