package outline

import (
	"context"
	"slices"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/pass"
)

// waitingShare is the part of an IPU that gradients may take while they wait for a call to return.
const waitingShare = 32

// findGroups returns sets of two or more like regions, none of which overlap.
// Each place is cut at the grain that saves it the most code.
func findGroups(ctx context.Context, u *pass.Unit, bodies []*body, minOps int) ([][]*region, error) {
	var all [][]*region
	best := map[ir.Place]int64{}
	for _, partOf := range []grain{(*ir.Op).Block, sublayer} {
		groups, err := groupAt(ctx, bodies, partOf, minOps, int(u.Target.Capacity(false)/waitingShare))
		if err != nil {
			return nil, err
		}
		saved := map[ir.Place]int64{}
		for _, group := range groups {
			for _, op := range group[0].inner {
				saved[op.Place()] += int64(len(group)-1) * u.Target.CodeBytes(op)
			}
		}
		// A near tie goes to the coarser grain, which makes fewer calls.
		wins := func(group []*region) bool {
			place := group[0].inner[0].Place()
			coarser, tried := best[place]
			return !tried || saved[place] > coarser+coarser/20
		}
		all = slices.DeleteFunc(all, wins)
		all = append(all, slices.DeleteFunc(groups, func(group []*region) bool { return !wins(group) })...)
		best = saved
	}
	return all, nil
}

func groupAt(ctx context.Context, bodies []*body, partOf grain, minOps, waitingBytes int) (groups [][]*region, _ error) {
	signatures, steps := numbering[string]{}, numbering[step]{}
	add := func(r *region) {
		if len(r.inner) < minOps || len(r.results) == 0 {
			return
		}
		n := signatures.of(r.signature(steps))
		if n == len(groups) {
			groups = append(groups, nil)
		}
		groups[n] = append(groups[n], r)
	}
	for _, b := range bodies {
		for _, stretch := range b.stretches() {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			for _, part := range cutParts(stretch, partOf, minOps) {
				for _, run := range cutWaiting(part, waitingBytes) {
					add(b.newRegion(run))
				}
			}
		}
	}
	return slices.DeleteFunc(groups, func(group []*region) bool { return len(group) < 2 }), nil
}
