package config

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/passmgr/passmgr/core/diag"
)

// Source says where a block and its options were written.
// The zero Source is that of a block made by a program.
type Source struct {
	Pos     diag.Pos
	scope   string              // such as `pass "pipeline"`
	options map[string]diag.Pos // by lower-case name
}

// OptionPos returns where the option's value was written, or else where the block was.
func (s Source) OptionPos(name string) diag.Pos {
	if pos, ok := s.options[strings.ToLower(name)]; ok {
		return pos
	}
	return s.Pos
}

// Locate returns err with the block's name, and the position of the option at
// fault or else of the block. It keeps a name or position that err already has.
func (s Source) Locate(err error) *diag.Error {
	e := *diag.From(err)
	if e.Pos.File == "" {
		e.Pos = s.OptionPos(e.Option)
	}
	if e.Scope == "" {
		e.Scope = s.scope
	}
	return &e
}

var windowsDrive = regexp.MustCompile(`^[A-Za-z]:/`)

// fromWindows turns backslashes round, including those that HCL has taken for
// an escape, as in "data\train.npz".
var fromWindows = strings.NewReplacer(`\`, "/", "\t", "/t", "\n", "/n", "\r", "/r")

// resolve finds the file that the named option's value refers to. A path that
// does not exist as written is tried as Windows would read it.
func (s Source) resolve(name, written string) (string, error) {
	if written == "" {
		return "", nil
	}
	if path := s.join(written); exists(path) {
		return path, nil
	}
	slashed := fromWindows.Replace(written)
	if runtime.GOOS != "windows" && windowsDrive.MatchString(slashed) {
		return "", diag.Option(name, "%s is on a Windows drive, which this system does not have", slashed).
			Hint("give the path relative to the config file")
	}
	path := s.join(slashed)
	if found, ok := findAnyCase(path); ok {
		return found, nil
	}
	return path, nil
}

func (s Source) join(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if filepath.IsAbs(path) {
		return path
	}
	dir := filepath.Dir(s.Pos.File)
	if strings.Contains(path, "..") { // the parent of a linked folder is its target's parent
		if real, err := filepath.EvalSymlinks(dir); err == nil {
			dir = real
		}
	}
	return filepath.Join(dir, path)
}

// findAnyCase returns the one file whose path differs from path in letter case at most,
// or in how its accents are encoded: files from macOS often have them as characters of their own.
func findAnyCase(path string) (string, bool) {
	if exists(path) || filepath.Dir(path) == path {
		return path, true
	}
	dir, ok := findAnyCase(filepath.Dir(path))
	if !ok {
		return "", false
	}
	if exact := filepath.Join(dir, filepath.Base(path)); exists(exact) {
		return exact, true
	}
	entries, _ := os.ReadDir(dir) // an unreadable folder has no match
	var matches []string
	for _, entry := range entries {
		if strings.EqualFold(norm.NFC.String(entry.Name()), norm.NFC.String(filepath.Base(path))) {
			matches = append(matches, filepath.Join(dir, entry.Name()))
		}
	}
	if len(matches) != 1 {
		return "", false
	}
	return matches[0], true
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
