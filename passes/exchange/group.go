package exchange

import (
	"fmt"
	"math"
	"slices"

	"github.com/passmgr/passmgr/core/ir"
)

// A group is transfer ops that become one exchange. Positions are those of the function's ops.
type group struct {
	ops    []*ir.Op
	lo, hi int // the exchange may go ahead of the op at any position from lo to hi
	at     int // where it does go, once the group is closed
	closed bool
	apart  bool   // some op that does work stands between two members
	ended  reason // why the next transfer did not join

	pads           map[pad]bool
	loaded, stored int64
	loads          map[ir.Place]load
}

func (g *group) first() int { return g.ops[0].ID }
func (g *group) last() int  { return g.ops[len(g.ops)-1].ID }

// A pad is the landing pad of a resource and a direction. An exchange has only one of each.
type pad struct {
	symbol ir.Symbol
	store  bool
}

// A load is what a group asks of one place's memory.
type load struct {
	bytes, pads int64
	room        int64 // the least that is free while the group's ops run
}

// A reason is why a transfer cannot join a group. It is put into words only on request.
type reason struct {
	format string
	args   []any
}

func because(format string, args ...any) reason { return reason{format, args} }

func (r reason) given() bool    { return r.format != "" }
func (r reason) String() string { return fmt.Sprintf(r.format, r.args...) }

// A grouper deals the transfers of a function into groups, in one walk.
//
// Only transfers move, and each only among the members of its group. Each lane has
// one open group. A transfer that depends on another lane's closes it, unless that
// is bound to come earlier anyway. So no merge can close a cycle, and none needs a search.
type grouper struct {
	*merger
	f      *ir.Func
	needs  [][]*ir.Op // by op: those that must come before it, where either is a transfer
	linked []bool     // by op
	worked []int      // by position: how many ops before it compute or move data
	fences []ir.Key[int]
	rooms  map[ir.Place][]int64

	groupOf []*group  // by op
	open    [4]*group // by lane
	groups  []*group  // in the order in which they were closed
}

func (m *merger) newGrouper(f *ir.Func) *grouper {
	n := len(f.Ops)
	x := &grouper{
		merger: m, f: f, needs: make([][]*ir.Op, n), linked: make([]bool, n), worked: make([]int, n+1),
		fences: []ir.Key[int]{ir.NoteStage, ir.NotePhase, ir.NoteContext},
		rooms:  map[ir.Place][]int64{}, groupOf: make([]*group, n),
	}
	need := func(before, after *ir.Op, _ ir.Symbol) {
		if before.Kind.Is(ir.Transfers) || after.Kind.Is(ir.Transfers) {
			x.needs[after.ID] = append(x.needs[after.ID], before)
		}
	}
	f.Dependencies(need)
	for _, e := range f.Edges {
		if need(e.From, e.To, nil); e.Kind == ir.Link {
			x.linked[e.From.ID], x.linked[e.To.ID] = true, true
		}
	}
	for _, bins := range f.Bins {
		x.fences = append(x.fences, ir.Key[int](bins.Note))
	}
	for i, op := range f.Ops {
		x.worked[i+1] = x.worked[i]
		if op.Kind != ir.Const && op.Kind != ir.Reshape && (op.Kind != ir.Read || op.Row() != nil) {
			x.worked[i+1]++
		}
	}
	return x
}

func (x *grouper) walk() {
	for i, op := range x.f.Ops {
		if !op.Kind.Is(ir.Transfers) {
			for _, before := range x.needs[i] {
				if g := x.groupOf[before.ID]; g != nil && !g.closed {
					g.hi = min(g.hi, i)
				}
			}
			continue
		}
		lane := x.lane(op)
		for _, before := range x.needs[i] {
			if other := x.groupOf[before.ID]; other != nil && other != x.open[lane] && !other.closed && other.hi >= i {
				x.close(other, because("%v has to come between them", op))
			}
		}
		if g := x.open[lane]; g != nil {
			why := x.join(g, op)
			if !why.given() {
				x.groupOf[i] = g
				continue
			}
			x.close(g, why)
		}
		x.open[lane] = x.begin(op)
		x.groupOf[i] = x.open[lane]
	}
	for _, g := range x.open {
		x.close(g, reason{})
	}
}

// lane tells apart the transfers that cannot merge in this round: by their tiles, and perhaps their direction.
func (x *grouper) lane(op *ir.Op) (lane int) {
	if op.Place().IO {
		lane++
	}
	if x.byDirection && op.Transfers()[0].Store {
		lane += 2
	}
	return lane
}

func (x *grouper) begin(op *ir.Op) *group {
	g := &group{hi: math.MaxInt, pads: map[pad]bool{}}
	lo, _ := x.earliest(op, g)
	x.admit(g, op, lo, x.loadsWith(g, op))
	return g
}

// close puts the exchange where the least data has to wait: loads are late, and stores early.
func (x *grouper) close(g *group, why reason) {
	if g == nil {
		return
	}
	if g.at = max(g.lo, g.first()); g.loaded >= g.stored {
		g.at = min(g.hi, g.last())
	}
	g.closed, g.ended = true, why
	x.groups = append(x.groups, g)
	x.open[x.lane(g.ops[0])] = nil
}

// earliest returns the first position that op could move to along with g, and the op that sets it.
func (x *grouper) earliest(op *ir.Op, g *group) (lo int, after *ir.Op) {
	for _, before := range x.needs[op.ID] {
		at := before.ID + 1
		if other := x.groupOf[before.ID]; other == g {
			continue
		} else if other != nil && other.closed {
			at = other.at
		} else if other != nil {
			at = min(other.hi, op.ID-1) + 1
		}
		if at > lo {
			lo, after = at, before
		}
	}
	return lo, after
}

// join adds op to g, or says why not.
func (x *grouper) join(g *group, op *ir.Op) reason {
	for _, check := range []func(*group, *ir.Op) reason{x.hazard, x.fence, x.unwanted} {
		if why := check(g, op); why.given() {
			return why
		}
	}
	lo, after := x.earliest(op, g)
	if lo > g.hi {
		if user := x.f.Ops[g.hi]; user != after {
			return because("%v has to follow the first, and comes before %v, which the second has to follow", user, after)
		}
		return because("%v has to come between them", after)
	}
	apart, loads := g.apart || !x.adjacent(g, op), x.loadsWith(g, op)
	for _, place := range x.live.Places() {
		l, ok := loads[place]
		extra := l.pads
		if apart { // at worst, every value waits from one end of the group to the other
			extra += l.bytes
		}
		if ok && extra > l.room {
			return because("together they need %d more bytes on %v, where %d can be spared", extra, place, max(l.room, 0))
		}
		if most := x.mostHeld(place); apart && l.bytes > most {
			return because("together they would hold %d bytes on %v ahead of need, and one sync less is not worth more than %d", l.bytes, place, most)
		}
	}
	g.apart = apart
	x.admit(g, op, lo, loads)
	return reason{}
}

func (x *grouper) adjacent(g *group, op *ir.Op) bool { return x.worked[op.ID] == x.worked[g.last()+1] }

func (x *grouper) admit(g *group, op *ir.Op, lo int, loads map[ir.Place]load) {
	g.ops, g.lo, g.loads = append(g.ops, op), max(g.lo, lo), loads
	for _, t := range op.Transfers() {
		if g.pads[pad{t.Symbol, t.Store}] = true; t.Store {
			g.stored += int64(t.Size())
		} else {
			g.loaded += int64(t.Size())
		}
	}
}

// hazard finds what would change results.
func (x *grouper) hazard(g *group, op *ir.Op) reason {
	for _, v := range op.Args {
		if v.Def != nil && x.groupOf[v.Def.ID] == g {
			return because("the second uses %v, which the first loads", v)
		}
	}
	for _, t := range op.Transfers() {
		if g.pads[pad{t.Symbol, t.Store}] {
			return because("both need the landing pad of %v", t.Symbol)
		}
		if g.pads[pad{t.Symbol, true}] {
			return because("the second loads %v, which the first stores", t.Symbol)
		}
	}
	return reason{}
}

// fence finds what would undo another pass's ordering.
func (x *grouper) fence(g *group, op *ir.Op) reason {
	last := g.ops[len(g.ops)-1]
	if last.Place().IO != op.Place().IO {
		return because("one is on IO tiles and the other on compute tiles")
	}
	if x.linked[last.ID] || x.linked[op.ID] {
		return because("a link holds one of them next to another op")
	}
	for _, note := range x.fences {
		if note.In(last.Notes) != note.In(op.Notes) || note.Of(last.Notes) != note.Of(op.Notes) {
			return because("they differ in their %s", string(note))
		}
	}
	if ir.NoteSlice.In(last.Notes) != ir.NoteSlice.In(op.Notes) {
		return because("only one of them belongs to a slice")
	}
	if ir.NoteSlice.Of(last.Notes) != ir.NoteSlice.Of(op.Notes) && (g.apart || !x.adjacent(g, op)) {
		return because("they are in different slices, and not next to each other")
	}
	return reason{}
}

// unwanted finds what the options rule out.
func (x *grouper) unwanted(g *group, op *ir.Op) reason {
	if x.Merge == none || x.Merge == neighbours && !x.adjacent(g, op) {
		return because("merge is %q", x.Merge)
	}
	for _, t := range op.Transfers() {
		if x.oneWay && x.f.Role == ir.RoleUpdate && t.Store != g.ops[0].Transfers()[0].Store {
			return because("the pipeline's update schedule keeps loads and stores apart")
		}
	}
	for _, symbol := range slices.Concat(g.ops[0].Refs, op.Refs) {
		if len(x.Only) > 0 && !matches(x.Only, nameOf(symbol)) {
			return because(`the option "only" leaves out %v`, symbol)
		}
	}
	return reason{}
}

// loadsWith returns what g would ask of memory if op joined it.
func (x *grouper) loadsWith(g *group, op *ir.Op) map[ir.Place]load {
	first := op.ID
	if len(g.ops) > 0 {
		first = g.first()
	}
	loads := make(map[ir.Place]load, len(g.loads)+1)
	for place, l := range g.loads {
		l.room = min(l.room, x.room(place, g.last(), op.ID))
		loads[place] = l
	}
	add := func(place ir.Place, bytes, pads int64) {
		l, ok := loads[place]
		if !ok {
			l.room = x.room(place, first, op.ID)
		}
		loads[place] = load{l.bytes + bytes, l.pads + pads, l.room}
	}
	for _, t := range op.Transfers() {
		bytes := int64(t.Size())
		if code, ok := t.Symbol.(*ir.Func); ok {
			for place, bytes := range x.target.FuncCode(code) {
				add(place, bytes, 0)
			}
		} else if stream, ok := t.Symbol.(*ir.Stream); ok && stream.Purpose == ir.State { // it needs no pad
			add(t.Place, bytes, 0)
		} else {
			add(t.Place, bytes, bytes)
		}
	}
	return loads
}

// room returns the least memory that a merge may use at the place, from one position to another.
func (x *grouper) room(place ir.Place, from, to int) int64 {
	if x.rooms[place] == nil {
		x.rooms[place] = x.live.Headroom(x.f, place)
		// Loading and saving state is rare, so its syncs are not worth a higher peak.
		if x.f == x.m.Entry(ir.EntryWeightsFromHost) || x.f == x.m.Entry(ir.EntryWeightsToHost) {
			usage := x.live.Usage(place)
			for i := range x.rooms[place] {
				x.rooms[place][i] -= max(0, usage.Capacity-usage.Peak)
			}
		}
	}
	room := float64(slices.Min(x.rooms[place][from:to+1])+x.excess[place]) * x.share
	if x.byDirection { // loads and stores may be waiting at the same time
		room /= 2
	}
	return int64(room)
}
