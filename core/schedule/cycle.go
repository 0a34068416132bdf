package schedule

import (
	"fmt"
	"slices"
	"strings"

	"github.com/passmgr/passmgr/core/diag"
)

// Step is one constraint: Before has to run earlier than After.
type Step struct {
	Before, After Op
	Kind          Kind
	Why           Reason
}

// Cycle is a set of constraints that no order obeys. Find it in an error with [errors.As].
type Cycle struct {
	// Steps go round the cycle, each from the op that the last one reached. A link may be crossed
	// from After to Before, since what precedes one linked op precedes the other.
	Steps []Step

	graph *Graph
}

// Error lists the steps, leaving out the middle of a long cycle.
func (c *Cycle) Error() string {
	const atEachEnd = 10
	describe := c.graph.describe
	if c.graph == nil {
		describe = new(Graph).describe
	}
	var b strings.Builder
	b.WriteString("the constraints form a cycle:")
	for i, s := range c.Steps {
		if hidden := len(c.Steps) - 2*atEachEnd; hidden > 1 && i >= atEachEnd && i < atEachEnd+hidden {
			if i == atEachEnd {
				fmt.Fprintf(&b, "\n    ... %d more steps ...", hidden)
			}
			continue
		}
		fmt.Fprintf(&b, "\n    %s before %s (%s)", describe(s.Before), describe(s.After), s.Kind)
	}
	return b.String()
}

func (g *Graph) cycleError(steps []Step) error {
	return diag.Input("%w", &Cycle{steps, g}).Hint("remove one of these constraints")
}

func (t *topology) step(e int32) Step {
	g := t.g
	return Step{Op(g.from[e]), Op(g.to[e]), g.kind[e], g.why[e]}
}

// cycle reports a closed path between chains.
func (t *topology) cycle(path []Step) error { return t.g.cycleError(t.spell(path)) }

// spell turns a closed path between chains into one between ops: it adds the links that join one
// step to the next, and leaves out the barriers.
func (t *topology) spell(path []Step) []Step {
	if int(path[0].Before) >= t.g.ops {
		path = append(path[1:len(path):len(path)], path[0])
	}
	var steps []Step
	for i := 0; i < len(path); i++ {
		s := path[i]
		if int(s.After) >= t.g.ops {
			i++
			s.After = path[i].After
		}
		steps = append(steps, s)
		steps = append(steps, t.linksBetween(int32(s.After), int32(path[(i+1)%len(path)].Before))...)
	}
	return steps
}

// linksBetween returns the links that lead from a to b in their chain, in either direction.
func (t *topology) linksBetween(a, b int32) []Step {
	if t.depth[a] > t.depth[b] {
		steps := t.linksBetween(b, a)
		slices.Reverse(steps)
		return steps
	}
	var steps []Step
	for v := a; v != b; v = t.next(v) {
		steps = append(steps, t.step(t.link[v]))
	}
	return steps
}

// shortCycle returns the shortest cycle through one of the chains that a sort left waiting.
func (t *topology) shortCycle(waiting []int32) []Step {
	g := t.g
	// Every waiting chain waits for another, so walking backwards comes round.
	blocker := filled(g.nodes, none)
	start := int32(none)
	for e := range g.from {
		if from, to := t.head[g.from[e]], t.head[g.to[e]]; from != to && waiting[from] > 0 {
			blocker[to], start = from, to
		}
	}
	for seen := make([]bool, g.nodes); !seen[start]; start = blocker[start] {
		seen[start] = true
	}

	via := filled(g.nodes, none)
	for queue := []int32{start}; via[start] == none; queue = queue[1:] {
		for v := queue[0]; v != none; v = t.next(v) {
			for _, e := range t.out.At(v) {
				if to := t.head[g.to[e]]; to != queue[0] && via[to] == none {
					via[to] = e
					queue = append(queue, to)
				}
			}
		}
	}
	var path []Step
	for unit := start; len(path) == 0 || unit != start; unit = t.head[g.from[via[unit]]] {
		path = append(path, t.step(via[unit]))
	}
	slices.Reverse(path)
	return path
}
