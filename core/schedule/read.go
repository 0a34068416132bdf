package schedule

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"strconv"

	"github.com/klauspost/compress/gzip"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/schedule/internal/rows"
)

const (
	formatVersion = 1
	maxJSONBytes  = 1 << 30 // after decompression; about 7 million ops
	maxEntries    = 1 << 26 // of ops, of allocs, of edges, and of uses of allocs
	formHint      = `a graph is {"ops": [{"address", "outs", "allocs", "debugString", "fwdLink"}], "allocs": [{"address", "weight"}]}`
)

// The members of an op and of an alloc, in their usual order.
var (
	opFields    = [...]string{`"address":`, `"outs":`, `"allocs":`, `"debugString":`, `"fwdLink":`}
	allocFields = [...]string{`"address":`, `"weight":`, `"device":`}
)

// ReadJSON reads a graph in the JSON form of Poprithms' shift scheduler, plain or gzipped, of at
// most 1 GiB once decompressed. Its ops' numbers are their addresses. See docs/scheduler.md.
func ReadJSON(ctx context.Context, r io.Reader) (*Graph, error) {
	return readJSON(ctx, r, maxJSONBytes)
}

func readJSON(ctx context.Context, r io.Reader, limit int64) (*Graph, error) {
	buffered := bufio.NewReaderSize(r, 32<<10)
	r = buffered
	switch magic, err := buffered.Peek(2); {
	case err != nil && err != io.EOF:
		return nil, unreadable(err)
	case bytes.Equal(magic, []byte{0x1f, 0x8b}):
		if r, err = gzip.NewReader(buffered); err != nil {
			return nil, unreadable(err)
		}
	}
	d := document{scanner: *newScanner(ctx, r, limit)}
	if d.read(); d.err != nil {
		return nil, d.err
	}
	return d.graph()
}

// A document is a graph as the file has it, with ops and allocs in the file's order.
type document struct {
	scanner
	ops, allocs []int32 // addresses
	outs, uses  rows.Table
	links       []int32
	names       []byte
	nameEnds    []int32
	terms       []term
	resident    []int64
}

func (d *document) read() {
	hasOps := false
	for more := d.open('{', '}'); more; more = d.more('}') {
		switch string(d.key()) {
		case "version":
			if v := d.integer(); v != formatVersion {
				d.fail(diag.Input("the graph has format version %d, and this passmgr reads version %d", v, formatVersion).
					Hint("use the passmgr that wrote it"))
			}
		case "ops":
			hasOps = true
			for more := d.open('[', ']'); more; more = d.more(']') {
				d.readOp()
			}
		case "allocs":
			for more := d.open('[', ']'); more; more = d.more(']') {
				d.readAlloc()
			}
		case "resident":
			for more := d.open('[', ']'); more; more = d.more(']') {
				d.resident = append(d.resident, d.integer())
				d.limitTo(len(d.resident), maxDevices, "devices")
			}
		default:
			d.skip(0)
		}
	}
	if d.peek(); d.at < len(d.window) {
		d.expected("the end of the file")
	}
	if !hasOps {
		d.fail(diag.Input(`the graph has no "ops"`).Hint(formHint))
	}
}

func (d *document) limitTo(count, limit int, what string) {
	if count > limit {
		d.fail(diag.Input("the graph has more than %d %s", limit, what))
	}
}

// address reads the address of an op or alloc, which is checked against their number later.
func (d *document) address() int32 {
	n := d.integer()
	if int64(int32(n)) != n {
		d.fail(diag.Input("%d is too large for an address", n))
	}
	return int32(n)
}

func (d *document) readAddresses(list *rows.Table, what string) {
	for more := d.open('[', ']'); more; more = d.more(']') {
		list.Add(d.address())
		d.limitTo(list.Size(), maxEntries, what)
	}
}

func (d *document) readOp() {
	address, link, addressed := int32(0), int32(none), false
	for i, more := 0, d.open('{', '}'); more; i, more = i+1, d.more('}') {
		switch d.field(opFields[i%len(opFields)]) {
		case "address":
			address, addressed = d.address(), true
		case "outs":
			d.readAddresses(&d.outs, "edges")
		case "allocs":
			d.readAddresses(&d.uses, "uses of allocs")
		case "debugString":
			d.names = append(d.names, d.text()...)
		case "fwdLink":
			link = d.address()
		default:
			d.skip(0)
		}
	}
	d.finishEntry("op", address, addressed, len(d.ops))
	d.ops, d.links = rows.Push(d.ops, address), rows.Push(d.links, link)
	d.nameEnds = rows.Push(d.nameEnds, int32(len(d.names)))
	d.outs.End()
	d.uses.End()
}

func (d *document) readAlloc() {
	var weight [lanes]float64
	var address int32
	var device int64
	count, addressed := 0, false
	for i, more := 0, d.open('{', '}'); more; i, more = i+1, d.more('}') {
		switch d.field(allocFields[i%len(allocFields)]) {
		case "address":
			address, addressed = d.address(), true
		case "weight":
			for more := d.open('[', ']'); more; more = d.more(']') {
				for d.literal("0,") {
					count++
				}
				weight[min(count, lanes-1)] = d.number()
				count++
			}
		case "device":
			if device = d.integer(); device < 0 || device >= maxDevices {
				d.fail(diag.Input("devices are numbered from 0 to %d, not %d", maxDevices-1, device))
			}
		default:
			d.skip(0)
		}
	}
	if count != lanes {
		d.fail(diag.Input("a weight has %d numbers, not %d", lanes, count))
	}
	d.finishEntry("alloc", address, addressed, len(d.allocs))
	d.allocs = rows.Push(d.allocs, address)
	for lane, w := range weight {
		if w != 0 {
			d.terms = rows.Push(d.terms, term{w, address, uint16(device), uint8(lane)})
		}
	}
}

// finishEntry checks what ops and allocs have in common, and names the entry in any fault found in it.
func (d *document) finishEntry(what string, address int32, addressed bool, index int) {
	if !addressed {
		d.fail(diag.Input("%s entry %d has no address", what, index).Hint(formHint))
	}
	if index >= maxEntries {
		d.fail(diag.Input("the graph has more than %d %ss", maxEntries, what))
	}
	if d.err != nil && addressed {
		d.err.About(what + " " + strconv.Itoa(int(address)))
	}
}

// index returns the entry that has each address.
func index(what string, addresses []int32) ([]int32, error) {
	entries := filled(len(addresses), none)
	for i, a := range addresses {
		switch {
		case a < 0 || int(a) >= len(addresses):
			return nil, diag.Input("%s %d has a bad address", what, a).
				Hint("number the %d %ss from 0 to %d", len(addresses), what, len(addresses)-1)
		case entries[a] != none:
			return nil, diag.Input("%s %d appears twice", what, a).Hint("give each %s its own address", what)
		}
		entries[a] = int32(i)
	}
	return entries, nil
}

func (d *document) graph() (*Graph, error) {
	entries, err := index("op", d.ops)
	if err != nil {
		return nil, err
	}
	if _, err := index("alloc", d.allocs); err != nil {
		return nil, err
	}
	g := New(len(d.ops))
	names, ends := d.names, d.nameEnds
	g.Name = func(op Op) string {
		i := entries[op]
		if i == 0 {
			return string(names[:ends[0]])
		}
		return string(names[ends[i-1]:ends[i]])
	}
	dangling := func(op int32, field, what string, address int32, count int) error {
		return diag.Input("%s has a bad address in %q: there is no %s %d", g.describe(Op(op)), field, what, address).
			Hint("the graph has %d %ss, numbered from 0", count, what)
	}
	edges := d.outs.Size()
	g.from, g.to, g.kind, g.why = make([]int32, 0, edges), make([]int32, 0, edges), make([]Kind, 0, edges), make([]Reason, 0, edges)
	uses := rows.Make(g.ops, d.uses.Size())
	for op := range int32(g.ops) {
		i := entries[op]
		for _, out := range d.outs.At(i) {
			if out < 0 || int(out) >= g.ops {
				return nil, dangling(op, "outs", "op", out, g.ops)
			}
			g.constrain(op, out, Edge, 0)
		}
		if link := d.links[i]; link < none || int(link) >= g.ops {
			return nil, dangling(op, "fwdLink", "op", link, g.ops)
		} else if link != none {
			g.constrain(op, link, Link, 0)
		}
		for _, alloc := range d.uses.At(i) {
			if alloc < 0 || int(alloc) >= len(d.allocs) {
				return nil, dangling(op, "allocs", "alloc", alloc, len(d.allocs))
			}
			uses.Add(alloc)
		}
		uses.End()
	}
	g.users, g.terms = uses.Transpose(len(d.allocs)), d.terms
	for _, t := range g.terms {
		g.addDevice(int(t.device))
	}
	for device, bytes := range d.resident {
		g.Resident(bytes, device)
	}
	return g, nil
}
