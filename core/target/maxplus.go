package target

import (
	"cmp"
	"slices"
)

// Time passes in only two ways: a lane works for a while, or some lanes wait
// for the last of them. So after any stretch of program each lane's clock is
// the maximum of some clocks before it, each plus a delay: a linear map in the
// (max, +) algebra. Such maps compose, which gives the time of a call without
// walking its function again, and that of a loop exactly, by repeated squaring.

// A passage maps the lanes' clocks before a stretch of program to those after.
type passage []clock

// A clock is a time that lanes shared when they last met, plus the work since.
type clock struct {
	met   *meeting
	since float64
}

// A meeting is a time: the latest of some lanes' first clocks plus their delays.
// Its terms are sorted by lane and never change.
type meeting struct{ terms []term }

type term struct {
	lane  int
	delay float64
}

// unchanged returns the passage of no program at all.
func unchanged(lanes int) passage {
	p, meetings, terms := make(passage, lanes), make([]meeting, lanes), make([]term, lanes)
	for lane := range p {
		terms[lane].lane = lane
		meetings[lane].terms = terms[lane : lane+1]
		p[lane].met = &meetings[lane]
	}
	return p
}

// atZero returns clocks that all start together, whose since is thus the time itself.
func atZero(lanes int) passage {
	return slices.Repeat(passage{{met: &meeting{terms: []term{{}}}}}, lanes)
}

// latest returns the time of the last of the terms, with p's clocks for the lanes.
func (p passage) latest(terms []term) clock {
	first := p[terms[0].lane]
	first.since += terms[0].delay
	var others map[*meeting]float64
	for _, t := range terms[1:] {
		c := p[t.lane]
		if c.since += t.delay; c.met == first.met {
			first.since = max(first.since, c.since)
			continue
		}
		if others == nil {
			others = map[*meeting]float64{}
		}
		others[c.met] = max(others[c.met], c.since)
	}
	if others == nil {
		return first
	}
	others[first.met] = first.since
	var all []term
	for met, since := range others {
		for _, t := range met.terms {
			all = append(all, term{t.lane, t.delay + since})
		}
	}
	slices.SortFunc(all, func(a, b term) int { return cmp.Or(a.lane-b.lane, cmp.Compare(b.delay, a.delay)) })
	return clock{met: &meeting{slices.CompactFunc(all, func(a, b term) bool { return a.lane == b.lane })}}
}

// work makes the lanes wait for each other and then spend some cycles together.
func (p passage) work(lanes []term, cycles float64) {
	c := p.latest(lanes)
	c.since += cycles
	for _, t := range lanes {
		p[t.lane] = c
	}
}

// then returns the passage of p's program followed by next's.
func (p passage) then(next passage) passage {
	out, known := make(passage, len(p)), map[*meeting]clock{}
	for lane, c := range next {
		start, ok := known[c.met]
		if !ok {
			start = p.latest(c.met.terms)
			known[c.met] = start
		}
		out[lane] = clock{start.met, start.since + c.since}
	}
	return out
}

// thenRepeat returns the passage of p's program followed by count runs of body's.
func (p passage) thenRepeat(body passage, count int) passage {
	for ; count > 0; count /= 2 {
		if count%2 == 1 {
			p = p.then(body)
		}
		if count > 1 {
			body = body.then(body)
		}
	}
	return p
}

// end returns the latest time of clocks that came from [atZero].
func (p passage) end() float64 {
	end := 0.0
	for _, c := range p {
		end = max(end, c.since)
	}
	return end
}
