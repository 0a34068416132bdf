package schedule_test

import (
	"context"
	"fmt"
	"log"

	"github.com/passmgr/passmgr/core/schedule"
)

// Running the small consumer first frees its input before the large one needs scratch space.
// That lowers the peak, but holds the larger input for longer.
func ExampleSolve() {
	const split, small, large, device = 0, 1, 2, 0
	g := schedule.New(3)
	g.Edge(split, small, 0)
	g.Edge(split, large, 0)
	g.Alloc(1, device, split, small)
	g.Alloc(10, device, split, large)
	g.Alloc(100, device, large)

	for _, objective := range []schedule.Objective{schedule.Peak, schedule.Sum} {
		r, err := schedule.Solve(context.Background(), g, schedule.Options{Objective: objective})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%v: order %v, %+v\n", objective, r.Order, r.Memory[device])
	}
	// Output:
	// peak: order [0 1 2], {Peak:110 Sum:132}
	// sum: order [0 2 1], {Peak:111 Sum:123}
}
