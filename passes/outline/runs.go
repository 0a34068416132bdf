package outline

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/passmgr/passmgr/core/ir"
)

// body is a function that is being outlined. Its ops' ids are their positions.
type body struct {
	f        *ir.Func
	lastUse  []int       // by value id, the position of the last op to use it or a view of it
	leaving  [][]ir.Edge // by op id
	regions  []*region
	placings map[ir.Attrs]ir.Attrs
}

func newBody(f *ir.Func) *body {
	f.Renumber()
	b := &body{f: f, lastUse: make([]int, f.ValueIDs()), leaving: make([][]ir.Edge, f.OpIDs()), placings: map[ir.Attrs]ir.Attrs{}}
	use := func(values []*ir.Value, at int) {
		for _, v := range values {
			b.lastUse[v.ID], b.lastUse[v.Base().ID] = at, at
		}
	}
	for _, op := range f.Ops {
		use(op.Args, op.ID)
	}
	use(f.Results, len(f.Ops))
	for _, e := range f.Edges {
		b.leaving[e.From.ID] = append(b.leaving[e.From.ID], e)
	}
	return b
}

// placing returns the notes that tell later passes and the scheduler where op
// belongs. They go on the call, so all of a region's ops have to agree on them.
func (b *body) placing(op *ir.Op) ir.Attrs {
	notes, known := b.placings[op.Notes]
	if known {
		return notes
	}
	keys := []ir.Key[int]{ir.NoteStage, ir.NotePhase, ir.NoteSlice}
	for _, bins := range b.f.Bins {
		keys = append(keys, ir.Key[int](bins.Note))
	}
	for _, key := range keys {
		if value, ok := key.Get(op.Notes); ok {
			key.Set(&notes, value)
		}
	}
	if priority, ok := ir.NotePriority.Get(op.Notes); ok {
		ir.NotePriority.Set(&notes, priority)
	}
	if ir.NoteBackward.Of(op.Notes) {
		ir.NoteBackward.Set(&notes, true)
	}
	b.placings[op.Notes] = notes
	return notes
}

// isLeaf reports whether op can move to the start of any run that does not change its variable.
func isLeaf(op *ir.Op) bool { return op.Kind == ir.Const || op.Kind == ir.Read && op.Row() == nil }

// stretches cuts the ops into the longest runs of one place and direction that
// hold only arithmetic, reads and accumulations.
func (b *body) stretches() (stretches [][]*ir.Op) {
	type kind struct {
		place   ir.Place
		placing ir.Attrs
	}
	var current *kind
	start, accumulated := 0, map[*ir.Var]int{} // the position after the last accumulation
	cut := func(end int) {
		if current != nil {
			stretches = append(stretches, b.f.Ops[start:end])
		}
		start, current = end, nil
	}
	for i, op := range b.f.Ops {
		if op.Kind == ir.Read && accumulated[op.Var()] > start {
			cut(i)
		}
		switch {
		case op.Kind == ir.Accumulate:
			accumulated[op.Var()] = i + 1
		case isLeaf(op):
			continue
		case !op.Kind.Is(ir.Pure|ir.Composite) || len(op.Results) == 0:
			cut(i)
			continue
		}
		if k := (kind{op.Place(), b.placing(op)}); current == nil || k != *current {
			cut(i)
			current = &k
		}
	}
	cut(len(b.f.Ops))
	return stretches
}

// A grain names the part of the model that an op is in, or returns "".
type grain func(*ir.Op) string

// sublayer is finer than [ir.Op.Block], as in "layer.3.attention". It suits an IPU that has only parts of some blocks.
func sublayer(op *ir.Op) string {
	block, path := op.Block(), op.Layer()
	if block == "" || block == path {
		return block
	}
	part, _, _ := strings.Cut(path[len(block)+1:], ".")
	return path[:len(block)+1+len(part)]
}

// cutParts gives a run to each part that has enough ops. What lies between is cut wherever it repeats itself.
func cutParts(stretch []*ir.Op, partOf grain, minOps int) (runs [][]*ir.Op) {
	done := 0
	for lo, hi := 0, 0; lo < len(stretch); lo = hi {
		part, ops := partOf(stretch[lo]), 0
		for ; hi < len(stretch) && (isLeaf(stretch[hi]) || partOf(stretch[hi]) == part); hi++ {
			if !isLeaf(stretch[hi]) {
				ops++
			}
		}
		if part != "" && ops >= minOps {
			runs, done = append(append(runs, cutRepeats(stretch[done:lo], minOps)...), stretch[lo:hi]), hi
		}
	}
	return append(runs, cutRepeats(stretch[done:], minOps)...)
}

// cutWaiting ends a run once it has made so many bytes of gradients, which have to wait for the call to return.
func cutWaiting(run []*ir.Op, most int) (runs [][]*ir.Op) {
	start, bytes := 0, 0
	for i, op := range run {
		if op.Kind != ir.Accumulate {
			continue
		}
		if bytes += op.Args[0].Type.Size(); bytes > most {
			runs, start, bytes = append(runs, run[start:i+1]), i+1, 0
		}
	}
	return append(runs, run[start:])
}

// cutRepeats finds the period with which most of a run repeats, as an unrolled
// loop or a stack of unnamed layers does, and cuts the run into such periods and what lies between.
func cutRepeats(run []*ir.Op, minOps int) (runs [][]*ir.Op) {
	tokens, at := tokenize(run)
	var best []int
	bestPeriod, bestSaving := 0, 0
	for _, period := range likelyPeriods(tokens, minOps) {
		starts := repeatsOf(tokens, period)
		if saving := (len(starts) - 1) * period; saving > bestSaving {
			best, bestPeriod, bestSaving = starts, period, saving
		}
	}
	done := 0
	for _, start := range best {
		lo, hi := at[start], at[start+bestPeriod-1]+1
		runs, done = append(runs, run[done:lo], run[lo:hi]), hi
	}
	return append(runs, run[done:])
}

// tokenize numbers the run's arithmetic so that like ops are equal, and says where each is.
func tokenize(run []*ir.Op) (tokens, at []int) {
	steps := numbering[step]{}
	for i, op := range run {
		if isLeaf(op) || len(op.Results) == 0 {
			continue
		}
		s := stepOf(op)
		if op.Kind == ir.Slice { // each trip takes another, which is then made outside the function
			s.attrs = ir.Attrs{}
		}
		tokens, at = append(tokens, steps.of(s)), append(at, i)
	}
	return tokens, at
}

// likelyPeriods returns the commonest distances between equal strings of a few tokens.
func likelyPeriods(tokens []int, least int) []int {
	const gram, most = 4, 8
	last, votes := map[[gram]int]int{}, map[int]int{}
	for i := 0; i+gram <= len(tokens); i++ {
		s := [gram]int(tokens[i:])
		if before, ok := last[s]; ok {
			distance := i - before
			votes[(least+distance-1)/distance*distance]++
		}
		last[s] = i
	}
	periods := slices.SortedFunc(maps.Keys(votes), func(a, b int) int { return cmp.Or(votes[b]-votes[a], a-b) })
	return periods[:min(len(periods), most)]
}

// repeatsOf returns where each copy begins, in the stretches that repeat with the period.
func repeatsOf(tokens []int, period int) (starts []int) {
	for lo := 0; lo+2*period <= len(tokens); {
		hi := lo
		for hi+period < len(tokens) && tokens[hi] == tokens[hi+period] {
			hi++
		}
		if hi-lo < period {
			lo = hi + 1
			continue
		}
		for ; lo <= hi; lo += period {
			starts = append(starts, lo)
		}
	}
	return starts
}
