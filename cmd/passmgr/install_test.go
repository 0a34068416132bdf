//go:build slow

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestInstall follows the README in a clone of the last commit, and then uses the binary with that clone gone.
func TestInstall(t *testing.T) {
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	if _, err := os.Stat(filepath.Join(root, ".git")); err != nil {
		t.Skip("this is not a git checkout")
	}
	readme, err := os.ReadFile(filepath.Join(root, "README.md"))
	require.NoError(t, err)
	block := regexp.MustCompile("(?s)```sh\n(go install [^\n]*)\n(.*?)```").FindStringSubmatch(string(readme))
	require.NotNil(t, block, "the README does not say how to install")

	clone, bin, project := filepath.Join(t.TempDir(), "passmgr"), t.TempDir(), t.TempDir()
	t.Setenv("GOBIN", bin)
	t.Setenv("GOFLAGS", "-buildvcs=true") // the default, unless the user has turned it off
	t.Setenv("PATH", bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	mustRun(t, root, "git", "clone", "--depth=1", "file://"+filepath.ToSlash(root), clone)
	mustRun(t, clone, "sh", "-c", block[1])
	commit := strings.TrimSpace(mustRun(t, clone, "git", "rev-parse", "HEAD"))
	assert.Contains(t, mustRun(t, project, "passmgr", "--version"), commit[:12])

	require.NoError(t, os.CopyFS(project, os.DirFS(filepath.Join(root, "testdata/models/bert"))))
	mustRun(t, project, "sh", "-e", "-c", block[2])
	assert.FileExists(t, filepath.Join(project, "out", "fit.hcl"))
	mustRun(t, filepath.Join(project, "mine"), "go", "test", ".")

	require.NoError(t, os.RemoveAll(clone))
	empty := t.TempDir()
	assert.Contains(t, mustRun(t, empty, "sh", "-c", "passmgr init && passmgr run --var updates=2"), "update 2 of 2")
	scaffold := exec.CommandContext(t.Context(), "passmgr", "new", "pass", "mine")
	scaffold.Dir = empty
	output, err := scaffold.CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(output), "--sdk DIR")
}
