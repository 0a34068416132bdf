package manager_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/tensor"
	"github.com/passmgr/passmgr/internal/arrays"
)

func saveWeights(t *testing.T, weights map[string]*tensor.Tensor) string {
	var archive bytes.Buffer
	require.NoError(t, arrays.WriteAll(&archive, weights))
	path := filepath.Join(t.TempDir(), "weights.npz")
	require.NoError(t, os.WriteFile(path, archive.Bytes(), 0o666))
	return path
}

func TestWeightsThatReplaceNothingAreRefused(t *testing.T) {
	folder := filepath.Dir(saveWeights(t, map[string]*tensor.Tensor{"6.bias": tensor.New(tensor.F32, 5)}))
	for _, path := range []string{folder, saveWeights(t, nil)} {
		c := configOf(t, "mlp")
		c.Model.Weights = path
		_, err := newManager().Import(t.Context(), c)
		assert.ErrorContains(t, err, path+": there are no arrays here")
	}
}
