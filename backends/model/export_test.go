package model

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/backend"
	"github.com/passmgr/passmgr/core/ir"
)

// LoadUnverified lets tests see what a program does that the verifier would refuse.
var LoadUnverified = build

// LanesThatMeet runs the main program, and returns how many lanes of its first
// phase meet before any of them goes on. It hangs if they run in turn.
func LanesThatMeet(t *testing.T, exe backend.Executable) int {
	m := exe.(*machine)
	lanes := m.programs[m.module.Entry(ir.EntryMain)].phases[0].lanes
	var arrivals sync.WaitGroup
	arrivals.Add(len(lanes) * len(m.replicas))
	for i := range lanes {
		lanes[i].steps = slices.Insert(lanes[i].steps, 0, func(*thread) error {
			arrivals.Done()
			arrivals.Wait()
			return nil
		})
	}
	_, err := m.Run(t.Context(), ir.EntryMain, nil)
	require.NoError(t, err)
	return len(lanes) * len(m.replicas)
}
