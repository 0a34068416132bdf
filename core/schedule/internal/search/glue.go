package search

// A gluer is the scratch space of glue. Clusters are known by the position of their first node.
type gluer struct {
	clusters    []cluster
	awaited     []awaited
	waiting     queue
	keys, spare []key
	glued       []int32
}

type cluster struct {
	net        Weight
	key        key
	length     span
	parent     int32 // the cluster that this one joined, or itself, or none once it has been placed
	next, last int32 // the list of its nodes
	awaits     int32 // the root of its heap of predecessors
}

// awaited is an entry of a skew heap of clusters, the latest on top.
type awaited struct{ cluster, left, right int32 }

// glue returns an order made by ratio merging (Horn; Sidney). The cluster that adds least weight
// for its length wants to run first, so it is glued behind its latest predecessor, or placed if it has none.
//
// That is optimal for a forest. Elsewhere the current order says which predecessor is latest, which
// also keeps the clusters free of cycles. One call can move any number of nodes any distance.
// With keepWinners each contest keeps its winner, so that the net weights hold for the result.
func (s *state) glue(keepWinners bool) []int32 {
	s.spend(4, s.size())
	s.separate(keepWinners)
	// Clusters wait in two lines: sorted, as they began, and queued, since they have grown.
	sorted, clusters, order := s.keys, s.clusters, s.glued[:0]
	for len(sorted)+len(s.waiting) > 0 {
		var k key
		if len(s.waiting) == 0 || len(sorted) > 0 && before(sorted[0], s.waiting[0]) == 1 {
			k, sorted = sorted[0], sorted[1:]
		} else {
			k = s.waiting.pop()
		}
		i := k.number()
		c := &clusters[i]
		if c.parent != i || c.key != k {
			continue
		}
		c.parent = s.latestAwaited(i)
		if c.parent == none {
			for ; i != none; i = clusters[i].next {
				order = append(order, s.order[i])
			}
			continue
		}
		p := &clusters[c.parent]
		clusters[p.last].next, p.last = i, c.last
		p.net, p.length = p.net.plus(c.net), p.length.plus(c.length)
		p.awaits = s.meld(p.awaits, c.awaits)
		p.key = ratio(p.net, p.length, c.parent)
		s.waiting.push(p.key)
	}
	return order
}

// separate makes each node a cluster.
func (s *state) separate(keepWinners bool) {
	if n := s.size(); s.clusters == nil {
		s.clusters, s.glued, s.keys, s.spare = make([]cluster, n), make([]int32, 0, n), make([]key, n), make([]key, n)
		s.awaited = make([]awaited, 0, s.pred.Size()+s.opens.of.Size()+s.closes.of.Size())
	}
	s.awaited = s.awaited[:0]
	for i, v := range s.order {
		i := int32(i)
		s.keys[i] = ratio(s.net[v], s.length[v], i)
		s.clusters[i] = cluster{net: s.net[v], key: s.keys[i], length: s.length[v], parent: i, next: none, last: i, awaits: none}
	}
	s.keys, s.spare = sortKeys(s.keys, s.spare)
	for i, v := range s.order {
		i := int32(i)
		for _, u := range s.succ.At(v) {
			s.awaitLatest(s.position[u], i)
		}
		if !keepWinners {
			continue
		}
		for _, g := range s.closes.of.At(v) {
			if s.closer[g] != v {
				s.awaitLatest(s.position[s.closer[g]], i)
			}
		}
		for _, g := range s.opens.of.At(v) {
			if s.opener[g] != v {
				s.awaited = append(s.awaited, awaited{s.position[s.opener[g]], none, none})
				s.clusters[i].awaits = s.meld(s.clusters[i].awaits, int32(len(s.awaited)-1))
			}
		}
	}
}

// awaitLatest makes cluster i await one that is no earlier than any it awaits already.
func (g *gluer) awaitLatest(i, latest int32) {
	top := &g.clusters[i].awaits
	if *top == none || g.awaited[*top].cluster != latest {
		g.awaited = append(g.awaited, awaited{latest, *top, none})
		*top = int32(len(g.awaited) - 1)
	}
}

// latestAwaited removes and returns the latest unplaced cluster that i awaits, or none.
// An entry's cluster may since have joined an earlier one, in which case the entry sinks.
func (g *gluer) latestAwaited(i int32) int32 {
	c := &g.clusters[i]
	for c.awaits != none {
		top := c.awaits
		a := &g.awaited[top]
		c.awaits = g.meld(a.left, a.right)
		switch now := g.find(a.cluster); {
		case now == none || now == i:
		case c.awaits == none || now >= g.awaited[c.awaits].cluster:
			return now
		default:
			*a = awaited{now, none, none}
			c.awaits = g.meld(c.awaits, top)
		}
	}
	return none
}

func (g *gluer) find(i int32) int32 {
	root := i
	for root != none && g.clusters[root].parent != root {
		root = g.clusters[root].parent
	}
	for i != root {
		i, g.clusters[i].parent = g.clusters[i].parent, root
	}
	return root
}

func (g *gluer) meld(a, b int32) (root int32) {
	hole := &root
	for a != none && b != none {
		if g.awaited[a].cluster < g.awaited[b].cluster {
			a, b = b, a
		}
		top := &g.awaited[a]
		*hole, hole = a, &top.left
		a, top.right = top.right, top.left
	}
	*hole = max(a, b)
	return root
}
