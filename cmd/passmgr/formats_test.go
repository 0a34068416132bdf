package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/report"
)

// format1 holds what a user of the first release may have kept: a project, its
// checkpoint after 2 updates, the report of all 5, and a reproducer. The files
// are never rewritten, since later versions must still take them.
const format1 = "testdata/format1/"

// command runs passmgr in this process.
func command(t *testing.T, args ...string) (status int, stderr string) {
	var out, errs strings.Builder
	return execute(t.Context(), args, nil, &out, &errs), errs.String()
}

func TestAStoredCheckpointResumes(t *testing.T) {
	out := t.TempDir()
	status, stderr := command(t, "run", format1, "--var", "resume=checkpoint", "--out", out)
	require.Zero(t, status, stderr)
	unbroken, err := report.Read(format1)
	require.NoError(t, err)
	resumed, err := report.Read(out)
	require.NoError(t, err)
	assert.InEpsilonSlice(t, unbroken.Losses[2:], resumed.Losses, 0.002) // float16
	assert.InEpsilon(t, unbroken.Validation[0].Loss, resumed.Validation[0].Loss, 0.002)
}

func TestAStoredReportOpensWhole(t *testing.T) {
	text, err := os.ReadFile(format1 + report.JSONFile)
	require.NoError(t, err)
	figures, err := report.Read(format1)
	require.NoError(t, err)
	rewritten, err := json.Marshal(figures)
	require.NoError(t, err)
	var stored, read any
	require.NoError(t, json.Unmarshal(text, &stored))
	require.NoError(t, json.Unmarshal(rewritten, &read))
	assertKept(t, "report", stored, read)
}

// assertKept checks that read has all of stored, and lets it have new fields.
func assertKept(t *testing.T, path string, stored, read any) {
	switch stored := stored.(type) {
	case map[string]any:
		fields, _ := read.(map[string]any)
		for name, value := range stored {
			assertKept(t, path+"."+name, value, fields[name])
		}
	case []any:
		require.Len(t, read, len(stored), path)
		for i, item := range stored {
			assertKept(t, path+"[]", item, read.([]any)[i])
		}
	default:
		assert.Equal(t, stored, read, path)
	}
}

func TestAStoredReproducerReproduces(t *testing.T) {
	dir := filepath.Join(format1, "reproducer")
	status, stderr := command(t, "opt", filepath.Join(dir, "before.ir"), "--config", filepath.Join(dir, "plugins.hcl"), "--only", "1", "--verify")
	assert.Equal(t, 1, status)
	assert.Contains(t, stderr, `pass "faulty": it changed the results`)
}
