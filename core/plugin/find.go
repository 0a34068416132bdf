package plugin

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/passmgr/passmgr/core/diag"
)

// pathVariable lists folders that hold nothing but plugins.
const pathVariable = "PASSMGR_PLUGIN_PATH"

// filePrefix marks a plugin among other programs.
const filePrefix = "passmgr-"

// Installed returns the sorted names that [Find] would find. It runs nothing.
func Installed() []string {
	var names []string
	for _, variable := range []string{pathVariable, "PATH"} {
		for _, dir := range filepath.SplitList(os.Getenv(variable)) {
			entries, _ := os.ReadDir(dir) // a folder that cannot be read has none
			for _, entry := range entries {
				name, prefixed := strings.CutPrefix(strings.TrimSuffix(entry.Name(), ".exe"), filePrefix)
				if !prefixed && variable != pathVariable {
					continue
				}
				if _, err := Find(name); err == nil {
					names = append(names, name)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Find returns the executable of the named plugin: passmgr-NAME or NAME in a
// folder of $PASSMGR_PLUGIN_PATH, or else passmgr-NAME in a folder of $PATH.
// Relative folders are passed over, so that a config cannot run a file merely
// because it lies in the current one.
func Find(name string) (string, error) {
	prefixed := filePrefix + name
	if name != "" && !strings.ContainsAny(name, `/\:`) {
		if path, ok := search(pathVariable, prefixed, name); ok {
			return path, nil
		}
		if path, ok := search("PATH", prefixed); ok {
			return path, nil
		}
	}
	return "", diag.Input("there is no %s in an absolute folder of $%s or $PATH", prefixed, pathVariable).
		Hint("install it there, or set path in the plugin block")
}

func search(variable string, files ...string) (string, bool) {
	for _, dir := range filepath.SplitList(os.Getenv(variable)) {
		for _, file := range files {
			if !filepath.IsAbs(dir) {
				break
			}
			if path, err := exec.LookPath(filepath.Join(dir, file)); err == nil {
				return path, true
			}
		}
	}
	return "", false
}
