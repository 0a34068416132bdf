package diag_test

import (
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/passmgr/passmgr/core/diag"
)

func ExampleOption() {
	err := diag.Option("factor", "3 does not divide the batch size 32").About(`input "tokens"`).Hint("use one of %v", []int{2, 4})
	err.Pos, err.Scope = diag.Pos{File: "plugins.hcl", Line: 14, Col: 12}, `pass "batchserial"`
	fmt.Println(err)
	// Output:
	// plugins.hcl:14:12: pass "batchserial": factor: 3 does not divide the batch size 32
	//   about: input "tokens"
	//   hint: use one of [2 4]
}

func TestFromKeepsKindCauseAndContext(t *testing.T) {
	err := diag.From(fmt.Errorf("input x: %w", diag.Input("cannot read: %w", fs.ErrNotExist).In("a.npz")))
	assert.Equal(t, diag.BadInput, err.Kind)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.EqualError(t, err, "a.npz: input x: cannot read: file does not exist")
	assert.Equal(t, diag.Failed, diag.From(fs.ErrClosed).Kind)
}

func TestSuggest(t *testing.T) {
	choices := []string{"pipeline", "batchserial"}
	assert.Equal(t, []string{`did you mean "batchserial"?`}, diag.Input("").Suggest("BatchSerail", choices).Hints)
	assert.Equal(t, []string{"use one of batchserial, pipeline"}, diag.Input("").Suggest("fuse", choices).Hints)
}
