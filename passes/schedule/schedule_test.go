package schedule_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/irtext"
	"github.com/passmgr/passmgr/core/option"
	"github.com/passmgr/passmgr/core/pass"
	"github.com/passmgr/passmgr/core/passtest"
	scheduler "github.com/passmgr/passmgr/core/schedule"
	"github.com/passmgr/passmgr/core/target"
	"github.com/passmgr/passmgr/passes/schedule"
)

func TestGolden(t *testing.T) { passtest.Run(t, schedule.Pass, "testdata/*.txtar") }

// dumpCycle runs the pass on a function that has a cycle, and a name that is a path.
func dumpCycle(t *testing.T, folder string) error {
	m, err := irtext.Parse("test.ir", []byte(`func "../f"(%x f32[2]) {
  %a f32[2] = neg %x
  %b f32[2] = neg %a
  edge before 1 0
}`))
	require.NoError(t, err)
	return schedule.Pass.Run(t.Context(), &pass.Unit{Module: m, Target: target.Default()}, option.Values{"dump": folder})
}

func TestAFailureLeavesADumpThatFailsAlike(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "new", "graphs")
	require.ErrorContains(t, dumpCycle(t, folder), "form a cycle")
	file, err := os.Open(filepath.Join(folder, "000-___f.json"))
	require.NoError(t, err)
	defer file.Close()
	g, err := scheduler.ReadJSON(t.Context(), file)
	require.NoError(t, err)
	_, err = scheduler.Solve(t.Context(), g, scheduler.Options{})
	assert.ErrorContains(t, err, "form a cycle")
}

func TestADumpThatCannotBeWrittenBlamesTheOption(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o666))
	assert.Equal(t, "dump", diag.From(dumpCycle(t, file)).Option)
}
