package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/passmgr/passmgr/core/config"
	"github.com/passmgr/passmgr/core/onnx"
)

// guessedSize stands in for a symbolic dimension. Sequences and images can both usually have it.
const guessedSize = 32

// configFor returns the config that stands in for a bare model, and a clause that lists the sizes it had to guess.
func configFor(path string) (c *config.Config, guesses string, err error) {
	model, err := onnx.Open(path)
	if err != nil {
		return nil, "", err
	}
	c = config.ForModel(path)
	c.Data.Synthetic, c.Model.Dims = "normal", map[string]int{}
	for _, in := range model.Inputs {
		for axis, d := range in.Dims {
			if d.Size < 0 && axis > 0 {
				c.Model.Dims[d.Symbol] = guessedSize
			}
		}
	}
	for _, symbol := range slices.Sorted(maps.Keys(c.Model.Dims)) {
		guesses += fmt.Sprintf(", %s = %d", symbol, guessedSize)
	}
	return c, guesses, nil
}
