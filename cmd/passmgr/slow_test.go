//go:build slow

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/report"
)

func init() { slow = true }

func mustRun(t *testing.T, dir string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v: %s", command, output)
	return string(output)
}

// buildExample vets and tests an example's own module, and returns a plugin block for it.
func buildExample(t *testing.T, name string) string {
	dir, executable := filepath.Join("../../examples", name), filepath.Join(t.TempDir(), name+".exe")
	mustRun(t, dir, "go", "vet", ".")
	mustRun(t, dir, "go", "test", ".")
	mustRun(t, dir, "go", "build", "-o", executable, ".")
	return fmt.Sprintf("plugin %q { path = %q }\n", name, filepath.ToSlash(executable))
}

// reportOf gives passmgr a config for a model under testdata, and returns the report.
func reportOf(t *testing.T, model, blocks string, args ...string) (r report.Report) {
	dir := t.TempDir()
	model, err := filepath.Abs("../../testdata/" + model)
	require.NoError(t, err)
	config := fmt.Sprintf("model {\n path = %q\n micro_batch = 4\n}\n%s", filepath.ToSlash(model), blocks)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "plugins.hcl"), []byte(config), 0o666))
	mustRun(t, dir, append([]string{"passmgr"}, args...)...)
	text, err := os.ReadFile(filepath.Join(dir, "out", "report.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &r))
	return r
}

func TestSplitEmbeddingExample(t *testing.T) {
	block := buildExample(t, "splitembedding")

	whole := reportOf(t, "large/bert_base.onnx", `pass "exchange" {}`, "compile")
	split := reportOf(t, "large/bert_base.onnx", block+"pass \"splitembedding\" {}\npass \"exchange\" {}", "compile")
	const table = 30522 * 768 * 4
	assert.InEpsilon(t, table, whole.IPUs[0].PeakBytes-split.IPUs[0].PeakBytes, 0.15, "nearly all of the table is saved")

	// This model's weights are in its file, and its indices come from real data.
	data, err := filepath.Abs("../../testdata/models/bert/data.npz")
	require.NoError(t, err)
	small := reportOf(t, "models/bert/model.onnx", block+fmt.Sprintf(`
		data { path = %q }
		target { ipus = 2 }
		pass "partition" {}
		pass "splitembedding" { max_bytes = 1000 }
		pass "pipeline" {}`, filepath.ToSlash(data)), "run", "--verify")
	assert.Positive(t, small.Passes[1].Stats["bytes_moved"])
}

func TestHotspotsExample(t *testing.T) {
	without := reportOf(t, "large/bert_base.onnx", "", "compile")
	with := reportOf(t, "large/bert_base.onnx", buildExample(t, "hotspots")+"pass \"schedule\" {}\npass \"hotspots\" {}", "compile")
	assert.Equal(t, without.IPUs[0].PeakBytes, with.IPUs[0].PeakBytes)
	assert.Contains(t, fmt.Sprint(with.Passes[2].Remarks), `word_embeddings.weight" f32[30522,768] takes 93763584 bytes`)
}
