package partition

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/pass"
)

const (
	// maxCuts is about how many cuts one search chooses among. The search is quadratic in it.
	maxCuts = 256
	// outerSlack is how much slower a split may be for cutting between outer
	// modules, which people can read and recomputation prefers.
	outerSlack = 1.03
	// Each retry allows cuts this much as wide as the last one's widest, until
	// copying takes a negligible share of the time.
	narrowing, negligibleShare = 0.8, 0.01
)

// The search tries these multiples of an IPU's capacity in turn. Memory is only
// estimated here, so a near miss is worth more than a split that ignores it.
var memoryLimits = []float64{1, 1.03, 1.07, 1.15, math.Inf(1)}

// block is a unit that can begin an IPU's share, with the units that go where it does.
type block struct {
	cost
	unit     int
	depth    int
	crossing float64 // cycles to copy what crosses the cut ahead of it
}

// problem is the choice of where in a list of blocks each IPU's share begins.
type problem struct {
	blocks   []block
	inFlight []float64 // by IPU, the micro-batches whose activations it holds
	capacity []float64 // by IPU, the bytes to plan on
}

type solution struct {
	starts           []int     // units
	bytes            []float64 // by IPU
	slowest, squares float64   // the greatest of the IPUs' cycles, and the sum of their squares
	widest           float64   // the greatest crossing
}

// cycles is the time between micro-batches: all IPUs compute, then all copy.
func (s solution) cycles() float64 { return s.slowest + s.widest }

func (s solution) better(than solution) bool {
	return s.slowest < than.slowest || s.slowest == than.slowest && s.squares < than.squares
}

func balance(ctx context.Context, u *pass.Unit, r *row, shares []float64) (split, error) {
	if len(shares) == 0 {
		shares = slices.Repeat([]float64{1}, u.Target.IPUs)
	} else if len(shares) != u.Target.IPUs {
		return split{}, diag.Option("memory_shares", "it lists %d shares, but the target has %d IPUs", len(shares), u.Target.IPUs).Hint("give one for each IPU")
	}
	ahead, homes := lookAhead(u), r.homes()
	blocks := r.blocks(u, ahead, homes)
	ipus := min(u.Target.IPUs, len(blocks))
	if ipus < u.Target.IPUs {
		u.Warn("the model has too few parts that compute to use more than %d of the %d IPUs%s", ipus, u.Target.IPUs, loopHint(u))
	}
	p := problem{blocks: blocks, inFlight: r.inFlight(ahead, homes, ipus)}
	capacity := float64(u.Target.Capacity(false))
	var best solution
	for _, limit := range memoryLimits {
		p.capacity = nil
		for _, share := range shares {
			p.capacity = append(p.capacity, limit*max(share*capacity, 1))
		}
		if best = p.solveOutermost(ctx); ctx.Err() != nil {
			return split{}, ctx.Err()
		} else if best.starts != nil {
			if math.IsInf(limit, 1) && ipus > 1 {
				u.Remark("no split looks like fitting in memory, so this one is balanced for time alone")
			}
			break
		}
	}
	planned := make([]float64, len(best.bytes))
	for ipu, bytes := range best.bytes {
		planned[ipu] = math.Round(1000*bytes/max(capacity, 1)) / 1000
	}
	u.Stat("planned_shares", planned)
	var s split
	for unit, home := range homes {
		s.add(unit, split{starts: best.starts}.stageOf(home), false)
	}
	return s, nil
}

func loopHint(u *pass.Unit) string {
	if step, ok := u.Earlier("batchserial"); ok && step.Options.String("method") == "loop" {
		return "; a loop cannot be cut, so list partition before batchserial"
	}
	return ""
}

// homes gives, for each unit, the unit whose IPU it takes, which is never a later one.
func (r *row) homes() []int {
	homes := slices.Clone(r.tiedTo)
	last, away := nowhere, false // the latest unit with a weight, and whether its home is far behind
	for unit, home := range homes {
		switch {
		case home != unit && last != nowhere && homes[last] == homes[home]:
			// No other weight lies between these users of one, so they are not worth parting.
			for between := last + 1; between <= unit; between++ {
				if r.tiedTo[between] == between || between == unit {
					homes[between] = homes[home]
				}
			}
		case home != unit:
			homes[unit], away = homes[home], true
		case r.units[unit].hasWeight:
			away = false
		case away:
			homes[unit] = homes[unit-1]
		}
		if r.units[unit].hasWeight {
			last = unit
		}
	}
	for unit, home := range r.tiedTo { // a unit may have moved after another was tied to it
		if home != unit {
			homes[unit] = homes[home]
		}
	}
	return homes
}

// blocks gathers the units into blocks, each of which computes something.
func (r *row) blocks(u *pass.Unit, ahead outlook, homes []int) []block {
	costs, t := r.estimate(u, ahead)
	for unit, home := range homes {
		if c := costs[unit]; home != unit {
			if homes[len(homes)-1] == home { // the loss's stage stashes nothing
				c.working, c.held = c.working+c.held, 0
			}
			costs[home].add(c)
		}
	}
	chip := u.Target.Chip
	var blocks []block
	for unit, home := range homes {
		switch last := len(blocks) - 1; {
		case home != unit:
		case last < 0 || blocks[last].compute > 0:
			crossing := max(t.out[unit], t.back[unit]) / chip.LinkBandwidth * chip.ClockHz
			blocks = append(blocks, block{costs[unit], unit, r.names().depth(unit), crossing})
		default:
			blocks[last].add(costs[unit])
		}
	}
	if last := len(blocks) - 1; last > 0 && blocks[last].compute == 0 {
		blocks[last-1].add(blocks[last].cost)
		blocks = blocks[:last]
	}
	return blocks
}

func (r *row) inFlight(ahead outlook, homes []int, ipus int) []float64 {
	stages := ipus
	if homes[len(homes)-1] < len(homes)/2 { // the model ends on an earlier IPU
		stages++
	}
	counts := make([]float64, ipus)
	for ipu := range counts {
		if counts[ipu] = 1; ahead.pipelined && r.m.Fragment(ir.RoleUpdate) != nil {
			counts[ipu] = float64(min(2*(stages-1-ipu)+1, r.m.Batch.Accumulation))
		}
	}
	return counts
}

// solveOutermost cuts between modules as far out as costs little time.
func (p problem) solveOutermost(ctx context.Context) solution {
	depths := map[int]bool{}
	for _, b := range p.blocks {
		depths[b.depth] = true
	}
	var solutions []solution
	fastest := math.Inf(1)
	for _, depth := range slices.Sorted(maps.Keys(depths)) {
		s := problem{p.coarsen(depth), p.inFlight, p.capacity}.solveNarrowest(ctx)
		solutions, fastest = append(solutions, s), min(fastest, s.cycles())
	}
	return solutions[slices.IndexFunc(solutions, func(s solution) bool { return s.cycles() <= outerSlack*fastest })]
}

// solveNarrowest trades balance for less copying, for as long as that could pay.
func (p problem) solveNarrowest(ctx context.Context) solution {
	best := p.solve(ctx, math.Inf(1))
	for s := best; s.slowest < best.cycles() && s.widest > negligibleShare*s.slowest; {
		if s = p.solve(ctx, narrowing*s.widest); s.cycles() < best.cycles() {
			best = s
		}
	}
	return best
}

// coarsen merges blocks so that no cut is deeper than depth. If many cuts are
// left, it keeps the narrowest in each of some equal stretches.
func (p problem) coarsen(depth int) []block {
	var total cost
	allowed := 0
	for _, b := range p.blocks {
		if total.add(b.cost); b.depth <= depth {
			allowed++
		}
	}
	stretches := max(maxCuts, 8*len(p.inFlight))
	var cuts []int
	var before cost
	lastStretch := nowhere
	for i, b := range p.blocks {
		// Counting blocks too leaves enough cuts when a few blocks hold all the cost.
		along := (before.compute/max(total.compute, 1) + before.resident/max(total.resident, 1) + float64(i)/float64(len(p.blocks))) / 3
		stretch := int(along * float64(stretches))
		switch before.add(b.cost); {
		case i == 0 || b.depth > depth:
		case stretch != lastStretch || allowed <= stretches:
			cuts, lastStretch = append(cuts, i), stretch
		case b.crossing < p.blocks[cuts[len(cuts)-1]].crossing:
			cuts[len(cuts)-1] = i
		}
	}
	merged := []block{p.blocks[0]}
	for i := 1; i < len(p.blocks); i++ {
		if len(cuts) > 0 && cuts[0] == i {
			merged, cuts = append(merged, p.blocks[i]), cuts[1:]
		} else {
			merged[len(merged)-1].add(p.blocks[i].cost)
		}
	}
	return merged
}

// solve makes the slowest IPU as fast as it can be, and then evens out the
// rest. If no split keeps within the limits, the solution has no starts.
func (p problem) solve(ctx context.Context, maxCrossing float64) solution {
	n, none := len(p.blocks), solution{slowest: math.Inf(1)}
	best := slices.Repeat([]solution{none}, n+1) // for the first so many blocks, on the IPUs so far
	best[0] = solution{}
	from := make([][]int, len(p.inFlight))
	for ipu, inFlight := range p.inFlight {
		next := slices.Repeat([]solution{none}, n+1)
		from[ipu] = make([]int, n+1)
		for end := 1; end <= n && ctx.Err() == nil; end++ {
			var c cost
			for start := end - 1; start >= 0; start-- {
				c.add(p.blocks[start].cost)
				if c.bytes(inFlight) > p.capacity[ipu] || c.compute > next[end].slowest {
					break
				}
				cycles := c.compute + c.transfer
				s := solution{slowest: max(best[start].slowest, cycles), squares: best[start].squares + cycles*cycles}
				if s.better(next[end]) && p.blocks[start].crossing <= maxCrossing {
					next[end], from[ipu][end] = s, start
				}
			}
		}
		best = next
	}
	found := best[n]
	if math.IsInf(found.slowest, 1) {
		return none
	}
	found.starts, found.bytes = make([]int, len(from)), make([]float64, len(from))
	for ipu, end := len(from)-1, n; ipu >= 0; ipu-- {
		var c cost
		for _, b := range p.blocks[from[ipu][end]:end] {
			c.add(b.cost)
		}
		end, found.bytes[ipu] = from[ipu][end], c.bytes(p.inFlight[ipu])
		found.starts[ipu], found.widest = p.blocks[end].unit, max(found.widest, p.blocks[end].crossing)
	}
	return found
}
