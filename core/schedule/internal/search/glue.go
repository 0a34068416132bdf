package search

// A gluer is the scratch space of glue. Clusters are known by the position of their first node.
type gluer struct {
	clusters []cluster
	awaited  []awaited
	waiting  queue
	glued    []int32
}

type cluster struct {
	net        Weight
	key        key
	length     int32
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
func (s *state) glue(keepClosers bool) []int32 {
	if s.clusters == nil {
		s.clusters, s.glued = make([]cluster, s.size()), make([]int32, 0, s.size())
		s.awaited = make([]awaited, 0, s.pred.Size())
		s.waiting = make(queue, 0, s.size())
	}
	clusters := s.clusters
	s.awaited, s.waiting = s.awaited[:0], s.waiting[:0]
	for i, v := range s.order {
		i := int32(i)
		clusters[i] = cluster{net: s.net[v], length: s.length[v], parent: i, next: none, last: i, awaits: none}
		clusters[i].key = ratio(s.net[v], s.length[v], i)
		s.waiting.push(clusters[i].key)
		for _, u := range s.pred.At(v) {
			s.await(i, s.position[u])
		}
	}
	if keepClosers {
		for i, v := range s.order {
			for _, g := range s.closes.of.At(v) {
				if s.closer[g] != v {
					s.await(s.position[s.closer[g]], int32(i))
				}
			}
			for _, g := range s.opens.of.At(v) {
				if s.opener[g] != v {
					s.await(int32(i), s.position[s.opener[g]])
				}
			}
		}
	}
	order := s.glued[:0]
	for len(s.waiting) > 0 {
		k := s.waiting.pop()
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
		p.net, p.length = p.net.plus(c.net), p.length+c.length
		p.awaits = s.meld(p.awaits, c.awaits)
		p.key = ratio(p.net, p.length, c.parent)
		s.waiting.push(p.key)
	}
	return order
}

func (g *gluer) await(i, predecessor int32) {
	g.awaited = append(g.awaited, awaited{predecessor, none, none})
	g.clusters[i].awaits = g.meld(g.clusters[i].awaits, int32(len(g.awaited)-1))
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
