// Package testsdk checks the test double of the Poplar SDK, whose C++ sources lie beside it.
package testsdk

import (
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDouble(t *testing.T) {
	if testing.Short() {
		t.Skip("building the Poplar test double is too slow for -short")
	}
	if runtime.GOOS != "linux" {
		t.Skip("the Poplar test double needs Linux, as Poplar does")
	}
	cxx := cmp.Or(strings.TrimSpace(os.Getenv("CXX")), "c++")
	if _, err := exec.LookPath(strings.Fields(cxx)[0]); err != nil {
		t.Skipf("no C++ compiler (%s) to build the Poplar test double", cxx)
	}
	// Go's test cache sees only the files that this process touches.
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, _ error) error {
		_, err := os.Stat(path)
		return err
	}))

	sdk := t.TempDir()
	shell := func(t *testing.T, script string) string {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Env = append(os.Environ(), "SDK="+sdk, "CXX="+cxx, "POPLAR_SDK_ENABLED=",
			"CXXFLAGS=-O0 -Wall -Wextra -Werror "+os.Getenv("CXXFLAGS"))
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	shell(t, `./install "$SDK"`)
	require.Regexp(t, `^POPLAR version 3\.4\.0 \(testsdk-\d+\)\n`, shell(t, `. "$SDK/enable.sh"; popc --version`))

	for _, name := range []string{"strictness", "values"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			shell(t, strings.ReplaceAll(`. "$SDK/enable.sh"; cd selftest
				$CXX -std=c++17 $CXXFLAGS NAME.cpp -o "$SDK/NAME" -lpoplar -lpopops -lpoplin -lpopnn -lpoputil -lgcl
				"$SDK/NAME"`, "NAME", name))
		})
	}
}
