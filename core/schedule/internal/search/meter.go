package search

import (
	"cmp"
	"slices"

	"github.com/passmgr/passmgr/core/schedule/internal/rows"
)

// A meter measures the live bytes on each device, op by op.
type meter struct {
	members  rows.Table // the ops of each node of the level being searched
	first    []int32    // by node: the position of its first op
	position []int32    // by op: where it is in members
	uses     rows.Table // by position: the allocs that have bytes
	allocs   []metered
	resident []int64
	live     []int64

	// The last reading.
	peaks  []int64   // by device, resident bytes included
	height []reading // by node
}

type metered struct {
	bytes       int64
	users, left int32 // left is 0 unless the alloc is live
	device      uint16
}

// A reading is the most that is live during a node, above what is resident, on a device whose memory it uses.
type reading struct {
	bytes  int64
	device uint16
}

func newMeter(p *Problem, members rows.Table) *meter {
	n, devices := members.Len(), len(p.Resident)
	m := &meter{
		members: members, first: make([]int32, n+1), position: make([]int32, len(p.Order)),
		uses: rows.Make(len(p.Order), p.Users.Size()), allocs: make([]metered, 0, len(p.Weights)),
		resident: p.Resident, live: make([]int64, devices), peaks: make([]int64, devices), height: make([]reading, n),
	}
	// Allocs are renumbered as they are met, so that a reading walks memory in order.
	uses, number := p.Users.Transpose(len(p.Order)), filled(len(p.Weights), none)
	for v := range int32(n) {
		for _, op := range members.At(v) {
			m.position[op] = int32(m.uses.Len())
			for _, a := range uses.At(op) {
				if number[a] == none {
					if p.Weights[a].Bytes == 0 {
						continue
					}
					number[a], m.allocs = int32(len(m.allocs)), append(m.allocs, metered{bytes: p.Weights[a].Bytes, device: p.Devices[a]})
				}
				m.uses.Add(number[a])
				m.allocs[number[a]].users++
			}
			m.uses.End()
		}
		m.first[v+1] = int32(m.uses.Len())
	}
	return m
}

// read measures an order of nodes.
func (m *meter) read(order []int32) {
	copy(m.peaks, m.resident)
	for _, v := range order {
		m.height[v] = m.run(m.first[v], m.first[v+1])
	}
}

// readOps measures the peaks of an order of ops.
func (m *meter) readOps(order []int32) {
	copy(m.peaks, m.resident)
	for _, op := range order {
		m.run(m.position[op], m.position[op]+1)
	}
}

func (m *meter) run(from, to int32) (height reading) {
	for op := from; op < to; op++ {
		uses := m.uses.At(op)
		for _, a := range uses {
			if a := &m.allocs[a]; a.left == 0 {
				a.left = a.users
				m.live[a.device] += a.bytes
			}
		}
		for _, a := range uses {
			d := m.allocs[a].device
			m.peaks[d] = max(m.peaks[d], m.live[d]+m.resident[d])
			if m.live[d] > height.bytes {
				height = reading{m.live[d], d}
			}
		}
		for _, a := range uses {
			a := &m.allocs[a]
			if a.left--; a.left == 0 {
				m.live[a.device] -= a.bytes
			}
		}
	}
	return height
}

// unavoidable returns the peak on a device during node v if only its ancestors have started allocs,
// and only its descendants are yet to end them. No order has less.
func (m *meter) unavoidable(v int32, ancestor, descendant []bool, device uint16) (peak int64) {
	defer m.reset()
	started := make([]bool, len(m.allocs))
	for u := range int32(len(m.height)) {
		if !ancestor[u] && !descendant[u] {
			continue
		}
		for op := m.first[u]; op < m.first[u+1]; op++ {
			for _, a := range m.uses.At(op) {
				if descendant[u] {
					m.allocs[a].left++
				} else {
					started[a] = true
				}
			}
		}
	}
	var live int64
	for a, alloc := range m.allocs {
		if started[a] && alloc.left > 0 && alloc.device == device {
			live += alloc.bytes
		}
	}
	for op := m.first[v]; op < m.first[v+1]; op++ {
		for _, a := range m.uses.At(op) {
			if alloc := m.allocs[a]; !started[a] && alloc.device == device {
				started[a], live = true, live+alloc.bytes
			}
		}
		peak = max(peak, live)
		for _, a := range m.uses.At(op) {
			if m.allocs[a].left--; m.allocs[a].left == 0 && m.allocs[a].device == device {
				live -= m.allocs[a].bytes
			}
		}
	}
	return peak
}

func (m *meter) sortedPeaks() []int64 {
	peaks := slices.Clone(m.peaks)
	slices.Sort(peaks)
	slices.Reverse(peaks)
	return peaks
}

// contenders returns the devices whose peak an order can change, fullest first.
func (m *meter) contenders(peaks []int64) []uint16 {
	var devices []uint16
	for d, peak := range peaks {
		if peak > m.resident[d] {
			devices = append(devices, uint16(d))
		}
	}
	slices.SortStableFunc(devices, func(a, b uint16) int { return cmp.Compare(peaks[b], peaks[a]) })
	return devices
}

// advance runs a node, and reports whether every device stayed within its limit.
func (m *meter) advance(v int32, limit []int64) bool {
	r := m.run(m.first[v], m.first[v+1])
	return r.bytes+m.resident[r.device] <= limit[r.device]
}

// work returns how many uses of allocs a node has.
func (m *meter) work(v int32) int {
	return int(m.uses.Offset(m.first[v+1]) - m.uses.Offset(m.first[v]))
}

// retreat undoes advance.
func (m *meter) retreat(v int32) {
	for op := m.first[v]; op < m.first[v+1]; op++ {
		for _, a := range m.uses.At(op) {
			a := &m.allocs[a]
			if a.left == 0 {
				m.live[a.device] += a.bytes
			}
			if a.left++; a.left == a.users {
				a.left = 0
				m.live[a.device] -= a.bytes
			}
		}
	}
}

// reset returns to before the first node.
func (m *meter) reset() {
	clear(m.live)
	for a := range m.allocs {
		m.allocs[a].left = 0
	}
}

func (m *meter) pooled() (bytes int64) {
	for _, b := range m.live {
		bytes += b
	}
	return bytes
}
