// Package parallel shares numbered tasks among goroutines without allocating.
package parallel

import (
	"sync"
	"sync/atomic"
)

// Team runs one set of tasks at a time. The zero value is ready to use.
type Team struct {
	members []*member
	task    func(member, i int)
	tasks   int64
	next    atomic.Int64
	working sync.WaitGroup
}

type member struct {
	work     func()
	panicked any
}

// Run calls task for each i below n, on at most size goroutines, of which the
// caller's is member 0. A panic in any of them is raised again in the caller.
func (t *Team) Run(size, n int, task func(member, i int)) {
	if size = min(size, n); size <= 1 {
		for i := range n {
			task(0, i)
		}
		return
	}
	for len(t.members) < size {
		t.recruit()
	}
	t.task, t.tasks = task, int64(n)
	t.next.Store(0)
	t.working.Add(size)
	for _, m := range t.members[1:size] {
		go m.work()
	}
	t.members[0].work()
	t.working.Wait()
	for _, m := range t.members[:size] {
		if m.panicked != nil {
			panic(m.panicked)
		}
	}
}

func (t *Team) recruit() {
	m, number := new(member), len(t.members)
	m.work = func() {
		defer func() {
			m.panicked = recover()
			t.working.Done()
		}()
		for i := t.next.Add(1) - 1; i < t.tasks; i = t.next.Add(1) - 1 {
			t.task(number, int(i))
		}
	}
	t.members = append(t.members, m)
}
