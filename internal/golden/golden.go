// Package golden keeps generated files current: a test compares each with what
// it should hold, and `go test -update` rewrites it.
package golden

import (
	"bytes"
	"flag"
	"os"
	"testing"
)

func init() {
	if flag.Lookup("update") == nil { // package passtest has one of the same meaning
		flag.Bool("update", false, "rewrite generated files")
	}
}

// Check fails the test unless the file at path holds want.
func Check(t testing.TB, path string, want []byte) {
	t.Helper()
	if flag.Lookup("update").Value.String() == "true" {
		if err := os.WriteFile(path, want, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s is out of date; run `go generate` in this test's package", path)
	}
}
