// Package python_test runs the pass in this folder, if there is a Python that can.
package python_test

import (
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/config"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/manager"
	"github.com/passmgr/passmgr/core/pass"
	"github.com/passmgr/passmgr/core/passtest"
	"github.com/passmgr/passmgr/core/plugin"
	"github.com/passmgr/passmgr/core/target"
	"github.com/passmgr/passmgr/core/tensor"
)

func findPython(t *testing.T) string {
	if runtime.GOOS == "windows" {
		t.Skip("the Python pass listens on a Unix socket")
	}
	for _, name := range []string{"python3", "/usr/bin/python3"} { // the second has the system's packages
		if path, err := exec.LookPath(name); err == nil && exec.Command(path, "-c", "import grpc, google.protobuf.internal.builder").Run() == nil {
			return path
		}
	}
	t.Skip("no python3 has grpcio and protobuf 3.20 or later; on Debian, install python3-grpcio and python3-protobuf")
	return ""
}

func TestPythonPass(t *testing.T) {
	python := findPython(t)
	start := func(t *testing.T, args ...string) *pass.Pass {
		client, err := plugin.Start(t.Context(), plugin.Command{Name: "cse", Path: python, Args: append([]string{"-B"}, args...)})
		require.NoError(t, err)
		t.Cleanup(client.Close)
		return client.Passes[0]
	}
	cse := start(t, "cse.py")

	t.Run("golden", func(t *testing.T) { passtest.Run(t, cse, "testdata/*.txtar") })

	t.Run("a real model keeps its values", func(t *testing.T) {
		c, err := config.Load("plugins.hcl", nil)
		require.NoError(t, err)
		driver := manager.Manager{Registry: manager.Registry{Passes: []*pass.Pass{cse}}, Verify: true}
		model, err := driver.Import(t.Context(), c)
		require.NoError(t, err)
		before := model.Module.NumOps()
		after, err := driver.Transform(t.Context(), c, model, 0)
		require.NoError(t, err)
		assert.Less(t, after.NumOps(), before)
	})

	t.Run("a module above gRPC's limit on a message", func(t *testing.T) {
		large := tensor.New(tensor.U8, 5<<20)
		large.SetInt(large.Len()-1, 7)
		m := ir.NewModule()
		b := ir.NewBuilder(m, m.AddFunc("main", ir.RoleNone))
		b.Return(b.Const(large), b.Const(large))
		u := &pass.Unit{Module: m, Target: target.Default()}
		require.NoError(t, cse.Run(t.Context(), u, nil))
		require.Equal(t, 1, u.Module.NumOps())
		assert.True(t, assert.ObjectsAreEqual(large.Bytes, ir.AttrValues.Of(u.Module.Funcs[0].Ops[0].Attrs).Bytes))
	})

	t.Run("an exception is shown", func(t *testing.T) {
		faulty := start(t, "-c", "import cse, transport; transport.serve(transport.Pass(cse.INFO, lambda *_: 1 / 0))")
		err := faulty.Run(t.Context(), &pass.Unit{Module: ir.NewModule(), Target: target.Default()}, nil)
		assert.ErrorContains(t, err, "ZeroDivisionError")
		assert.ErrorContains(t, err, `plugin "cse"`)
	})
}
