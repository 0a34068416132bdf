package passtest

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/pass"
)

type doubleOptions struct {
	Factor float64 `opt:"factor" doc:"what x + x becomes a multiple of; only 2 is right"`
	Break  bool    `opt:"break" doc:"leave invalid IR"`
}

var double = pass.New(pass.Spec[doubleOptions]{
	Name: "double", Defaults: doubleOptions{Factor: 2},
	Run: func(ctx context.Context, u *pass.Unit, o doubleOptions) error {
		if _, ok := u.Later("pipeline"); ok {
			return diag.Option("factor", "cannot be pipelined over %d IPUs", u.Target.IPUs).Hint("leave one out")
		}
		if o.Break {
			u.Module.Funcs[0].Results[0] = nil
			return nil
		}
		u.Stat("factor", o.Factor)
		u.Remark("doubled")
		return u.Module.Rewrite(ctx, func(b *ir.Builder, op *ir.Op) error {
			if op.Kind == ir.Add && op.Args[0] == op.Args[1] {
				b.Replace(op, b.Scale(op.Args[0], o.Factor))
			}
			return nil
		})
	},
})

func TestGolden(t *testing.T) { Run(t, double, "testdata/*.txtar") }

const bare = `-- in.ir --
func main(%x f32[2]) {
  %0 f32[2] = add %x, %x
  return %0
}
`

const withWeight = `-- in.ir --
var @w weight f32[2]
stream >y data f32[2]
func step() step {
  %w f32[2] = read @w
  %0 f32[2] = add %w, %w
  store >y, %0
}
`

func TestUpdateExcusesNothingButText(t *testing.T) {
	const wrong = "-- options.hcl --\nfactor = 3\n"
	for name, c := range map[string]struct{ text, want string }{
		"wrong function":   {wrong + bare, `values were not kept: function "main": result 0`},
		"wrong weight":     {wrong + withWeight, `values were not kept: output "y"`},
		"invalid IR":       {"-- options.hcl --\nbreak = true\n" + bare, "the pass left invalid IR"},
		"unexpected error": {"-- options.hcl --\nfactr = 3\n" + bare, "add a want.err section"},
		"missing error":    {bare + "-- want.err --\n", "the pass succeeded"},
		"unknown section":  {bare + "-- want.irr --\n", `no section "want.irr"`},
		"bad input":        {"A comment.\n-- options.hcl --\n-- in.ir --\nnonsense\n", "case.txtar:4:1"},
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "case.txtar")
			require.NoError(t, os.WriteFile(file, []byte(c.text), 0o666))
			require.ErrorContains(t, check(t.Context(), double, file, true), c.want)
			after, err := os.ReadFile(file)
			require.NoError(t, err)
			require.Equal(t, c.text, string(after))
		})
	}
}

func TestUpdateWritesWhatIsThenAccepted(t *testing.T) {
	file := filepath.Join(t.TempDir(), "case.txtar")
	require.NoError(t, os.WriteFile(file, []byte(bare), 0o666))
	require.ErrorContains(t, check(t.Context(), double, file, false), "go test -update")
	require.NoError(t, check(t.Context(), double, file, true))
	require.NoError(t, check(t.Context(), double, file, false))
}

func TestACaseSavedOnWindowsIsRead(t *testing.T) {
	file := filepath.Join(t.TempDir(), "case.txtar")
	require.NoError(t, os.WriteFile(file, []byte("\ufeff"+strings.ReplaceAll(bare, "\n", "\r\n")), 0o666))
	require.NoError(t, check(t.Context(), double, file, true))
}

func TestAPassMustGiveTheSameAsAPlugin(t *testing.T) {
	runs := 0
	counting := pass.New(pass.Spec[struct{}]{Name: "counting", Run: func(_ context.Context, u *pass.Unit, _ struct{}) error {
		runs++
		u.Module.Funcs[0].Ops[0].Origin.Source = runs
		return nil
	}})
	file := filepath.Join(t.TempDir(), "case.txtar")
	require.NoError(t, os.WriteFile(file, []byte(bare), 0o666))
	require.ErrorContains(t, check(t.Context(), counting, file, true), "as a plugin, the pass gives another result")
}
