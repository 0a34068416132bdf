// Package target describes the hardware a program is compiled for, and
// estimates the time and code that the program takes there.
//
// Every figure is an estimate from a few physical parameters; docs/estimates.md
// compares them with published measurements.
package target

import (
	"fmt"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/ir"
)

// MinIOTiles is the smallest set of IO tiles that Poplar accepts.
const MinIOTiles = 32

// Target is the system that a program runs on.
type Target struct {
	Chip     Chip `json:"chip"`
	IPUs     int  `json:"ipus"`     // in each replica
	Replicas int  `json:"replicas"` // copies of the program, each on its own IPUs
	IOTiles  int  `json:"io_tiles"` // tiles of each IPU set aside for transfers
}

// Default returns one IPU of the default chip.
func Default() Target {
	chip, _ := LookupChip(DefaultChip)
	return Target{Chip: chip, IPUs: 1, Replicas: 1}
}

// Validate reports the first setting that no system can have, as a
// [diag.Option] error under its name in a config's target block.
func (t Target) Validate() error {
	if err := t.Chip.validate(); err != nil {
		return err
	}
	if t.IPUs < 1 || t.IPUs > ir.MaxIPUs {
		return diag.Option("ipus", "a replica cannot have %d IPUs", t.IPUs).Hint("use 1 to %d", ir.MaxIPUs)
	}
	if t.Replicas < 1 || t.Replicas > ir.MaxIPUs {
		return diag.Option("replicas", "cannot run %d replicas", t.Replicas).Hint("use 1 to %d", ir.MaxIPUs)
	}
	return t.validateIOTiles()
}

func (t Target) validateIOTiles() error {
	n, most := t.IOTiles, (t.Chip.Tiles-1)&^1
	if n == 0 || n%2 == 0 && n >= MinIOTiles && n <= most {
		return nil
	}
	err := diag.Option("io_tiles", "%d IO tiles cannot be set aside on a chip of %d tiles", n, t.Chip.Tiles)
	if most < MinIOTiles {
		return err.Hint("use 0: IO tiles come in sets of at least %d", MinIOTiles)
	}
	nearest := min(max(n&^1, MinIOTiles), most)
	return err.Hint("use 0, or an even number from %d to %d, such as %d", MinIOTiles, most, nearest)
}

// Tiles returns the number of IO tiles, or else of compute tiles, on each IPU.
func (t Target) Tiles(io bool) int {
	if io {
		return t.IOTiles
	}
	return t.Chip.Tiles - t.IOTiles
}

// Capacity returns the bytes that a program can use on the IO tiles, or else
// the compute tiles, of one IPU. It is less than they hold: tensors never
// spread quite evenly, and matrix products need some room to work in.
func (t Target) Capacity(io bool) int64 {
	bytes := float64(int64(t.Tiles(io))*t.Chip.TileBytes) / t.Chip.FullestTileFactor
	if !io {
		bytes *= 1 - t.Chip.WorkspaceShare
	}
	return int64(bytes)
}

// String describes the target in a few words, such as "4 bow IPUs x 2 replicas".
func (t Target) String() string {
	s := fmt.Sprintf("%d %s IPU", t.IPUs, t.Chip.Name)
	if t.IPUs != 1 {
		s += "s"
	}
	if t.Replicas > 1 {
		s += fmt.Sprintf(" x %d replicas", t.Replicas)
	}
	if t.IOTiles > 0 {
		s += fmt.Sprintf(", %d IO tiles each", t.IOTiles)
	}
	return s
}
