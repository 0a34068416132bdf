package ir

// Access is an op's use of a variable, a stream or a function's code. Taking
// from a stream writes it; loading code writes it, and a call reads it.
type Access struct {
	Symbol Symbol
	Writes bool
	Adds   bool // it only accumulates, so its order among other such accesses changes nothing but rounding
}

// Effects finds what ops access, and remembers the answer for each function
// called, so it must not outlive a change to one. The zero value is ready to use.
type Effects struct {
	ofCallee map[*Func][]Access
}

// Of returns what op accesses, through calls too. The caller must not modify it.
func (e *Effects) Of(op *Op) []Access {
	switch {
	case len(op.Refs) == 0:
		return nil
	case op.Kind.Is(Calls):
		return e.OfFunc(op.Callee())
	case op.Kind.Is(Transfers):
		var accesses []Access
		for _, t := range op.Transfers() {
			_, remote := t.Symbol.(*Var)
			accesses = append(accesses, Access{Symbol: t.Symbol, Writes: t.Store || !remote})
		}
		return accesses
	}
	return []Access{{Symbol: op.Refs[0], Writes: op.Kind != Read, Adds: op.Kind == Accumulate}}
}

// OfFunc returns what a call of f accesses, with each symbol once. The caller must not modify it.
func (e *Effects) OfFunc(f *Func) []Access {
	if accesses, ok := e.ofCallee[f]; ok {
		return accesses
	}
	accesses, index := []Access{{Symbol: f}}, map[Symbol]int{}
	for _, op := range f.Ops {
		for _, a := range e.Of(op) {
			if i, ok := index[a.Symbol]; ok {
				accesses[i].Writes = accesses[i].Writes || a.Writes
				accesses[i].Adds = accesses[i].Adds && a.Adds
			} else {
				index[a.Symbol] = len(accesses)
				accesses = append(accesses, a)
			}
		}
	}
	if e.ofCallee == nil {
		e.ofCallee = map[*Func][]Access{}
	}
	e.ofCallee[f] = accesses
	return accesses
}

// Views returns, by value id, the variable whose memory each value of f is, or nil.
func (f *Func) Views() []*Var {
	views := make([]*Var, f.valueIDs)
	for _, op := range f.Ops {
		if op.Kind == Reshape {
			views[op.Result().ID] = views[op.Args[0].ID]
		} else if op.Kind == Read && op.Row() == nil {
			views[op.Result().ID] = op.Var()
		}
	}
	return views
}

// Dependencies reports pairs of f's ops whose order decides results; any order
// that keeps them all computes the same. The cause is the symbol that both
// access, or nil if one uses the other's result or reads the clock. Pairs come
// in the order of their later op, and may repeat.
func (f *Func) Dependencies(visit func(before, after *Op, cause Symbol)) {
	type history struct {
		writer  *Op
		readers []*Op // since the writer
	}
	histories := map[Symbol]*history{}
	of := func(symbol Symbol) *history {
		if histories[symbol] == nil {
			histories[symbol] = new(history)
		}
		return histories[symbol]
	}
	var effects Effects
	views := f.Views()
	clock := -1
	for i, op := range f.Ops {
		after := func(before *Op, cause Symbol) {
			if before != nil && before != op {
				visit(before, op, cause)
			}
		}
		for _, v := range op.Args {
			if after(v.Def, nil); views[v.ID] != nil {
				h := of(views[v.ID])
				h.readers = append(h.readers, op)
			}
		}
		for _, a := range effects.Of(op) {
			h := of(a.Symbol)
			if after(h.writer, a.Symbol); !a.Writes {
				h.readers = append(h.readers, op)
				continue
			}
			for _, reader := range h.readers {
				after(reader, a.Symbol)
			}
			h.writer, h.readers = op, h.readers[:0]
		}
		if clock >= 0 {
			after(f.Ops[clock], nil)
		}
		if op.Kind == Clock {
			for _, before := range f.Ops[clock+1 : i] {
				after(before, nil)
			}
			clock = i
		}
	}
}
