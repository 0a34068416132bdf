package manager

import (
	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/tensor"
	"github.com/passmgr/passmgr/internal/arrays"
)

// readWeights returns the replacement weights at path, by name.
func readWeights(path string) (map[string]*tensor.Data, error) {
	set, err := arrays.Open(path)
	if err != nil {
		return nil, err
	}
	defer set.Close()
	if len(set.Arrays) == 0 {
		return nil, diag.Input("there are no arrays here to replace weights with").In(path).
			Hint("name a .safetensors or .npz file itself, not a folder or archive that holds it")
	}
	weights := map[string]*tensor.Data{}
	for _, a := range set.Arrays {
		if weights[a.Name], err = a.Data(); err != nil {
			return nil, err
		}
	}
	return weights, nil
}
