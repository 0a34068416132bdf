package schedule

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/passmgr/passmgr/core/diag"
)

// fork has one best order, 0 2 1, in which 19 bytes are live in all.
const fork = `{"ops":[
{"address":2,"outs":[],"allocs":[1],"debugString":"right","fwdLink":-1},
{"address":0,"outs":[1,2],"allocs":[0,1],"debugString":"root","fwdLink":-1},
{"address":1,"outs":[],"allocs":[0],"debugString":"left","fwdLink":-1}],
"allocs":[{"address":1,"weight":[0,0,0,8,0,0,0]},{"address":0,"weight":[0,0,0,1,0,0,0]}]}`

func gzipped(text string) string {
	var b strings.Builder
	w := gzip.NewWriter(&b)
	io.WriteString(w, text)
	w.Close()
	return b.String()
}

func solveJSON(ctx context.Context, r io.Reader, o Options) (*Result, error) {
	g, err := ReadJSON(ctx, r)
	if err != nil {
		return nil, err
	}
	return Solve(ctx, g, o)
}

func TestAGraphReadsHoweverItIsSaved(t *testing.T) {
	var generic any
	require.NoError(t, json.Unmarshal([]byte(fork), &generic))
	sorted, err := json.MarshalIndent(generic, "", "\t")
	require.NoError(t, err)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(fork)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"plain":           fork,
		"gzip":            gzipped(fork),
		"gzip in parts":   gzipped(fork[:50]) + gzipped(fork[50:]),
		"sorted, spaced":  string(sorted),
		"CRLF":            strings.ReplaceAll(fork, "\n", "\r\n"),
		"byte-order mark": "\ufeff" + fork,
		"UTF-16":          utf16,
		"gzipped UTF-16":  gzipped(utf16),
		"exponents":       strings.NewReplacer(",8,", ",0.8e+1,", "[0,0,", "[0.000,-0,").Replace(fork),
		"defaults":        strings.NewReplacer(`,"fwdLink":-1`, "", `"outs":[],`, "").Replace(fork),
		"unknown members": strings.ReplaceAll(fork, `{"`, `{"x":[{"y":null},true,"]",-1.5],"`),
	} {
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			got, err := solveJSON(t.Context(), r, Options{})
			require.NoError(t, err, name)
			assert.Equal(t, &Result{Order: []Op{0, 2, 1}, Memory: []Memory{{Peak: 9, Sum: 19}}}, got, name)
		}
	}
}

func TestEachLaneOutranksTheNext(t *testing.T) {
	for lane := range lanes - 1 {
		for _, light := range []float64{1, 0.125} {
			var weights [2][lanes]float64
			weights[0][lane+1], weights[1][lane] = 1e6, light
			text := strings.NewReplacer(
				"[0,0,0,1,0,0,0]", strings.ReplaceAll(fmt.Sprint(weights[0]), " ", ","),
				"[0,0,0,8,0,0,0]", strings.ReplaceAll(fmt.Sprint(weights[1]), " ", ",")).Replace(fork)
			got, err := solveJSON(t.Context(), strings.NewReader(text), Options{})
			require.NoError(t, err)
			assert.Equal(t, []Op{0, 2, 1}, got.Order, "%v", weights)
		}
	}
}

// faults are edits of fork, by the words that the error must have.
var faults = map[string][2]string{
	`op 0 ("root") has a bad address in "outs": there is no op 3`:       {"[1,2]", "[1,3]"},
	`op 1 ("left") has a bad address in "allocs": there is no alloc -1`: {`"allocs":[0]`, `"allocs":[-1]`},
	`op 2 ("right") has a bad address in "fwdLink"`:                     {"-1", "7"},
	`op 1 ("left") before op 0 ("root")`:                                {`[],"allocs":[0]`, `[0],"allocs":[0]`},
	`op 2 ("right") before op 2 ("right")`:                              {"-1", "2"},
	`must both run immediately before op 1 ("left")`:                    {`-1},` + "\n" + `{"address":0,`, `1},{"address":0,"fwdLink":1},{"address":3,`},

	"op 5 has a bad address":           {`"address":2`, `"address":5`},
	"op -2 has a bad address":          {`"address":2`, `"address":-2`},
	"op 2000000000 has a bad address":  {`"address":2`, `"address":2000000000`},
	"too large for an address":         {`"address":2`, `"address":4294967298`},
	"op 0 appears twice":               {`"address":2`, `"address":0`},
	"op entry 0 has no address":        {`"address":2,`, ""},
	"alloc 4 has a bad address":        {`1,"weight"`, `4,"weight"`},
	"7 numbers, not 6":                 {"8,0,", "8,"},
	"7 numbers, not 9":                 {"8,", "8,0,1,"},
	`at most 1e290, found "nan`:        {"8,", "nan,"},
	`at most 1e290, found "1e300`:      {"8,", "1e300,"},
	"3:24: expected a whole number":    {"[1,2]", "[1,2.5]"},
	"devices are numbered":             {`"weight"`, `"device":65536,"weight"`},
	"format version 2":                 {`{"ops"`, `{"version":2,"ops"`},
	`has no "ops"`:                     {`"ops"`, `"nodes"`},
	"expected the end of the file":     {"]}]}", "]}]}{}"},
	`expected '{', found "<!DOCTYPE h`: {"{", "<!DOCTYPE html>"},
}

func TestAMalformedGraphIsRefusedByName(t *testing.T) {
	for want, edit := range faults {
		_, err := solveJSON(t.Context(), strings.NewReader(strings.Replace(fork, edit[0], edit[1], 1)), Options{})
		requireBadInput(t, err, want)
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	packed := gzipped(fork)
	for _, text := range []string{fork, packed} {
		for n := range len(text) {
			_, err := ReadJSON(t.Context(), strings.NewReader(text[:n]))
			if text == packed && n >= 2 {
				requireBadInput(t, err, "gzip data is truncated")
			}
			requireBadInput(t, err, "")
		}
	}
	damaged := []byte(packed)
	damaged[len(damaged)-6]++
	_, err := ReadJSON(t.Context(), bytes.NewReader(damaged))
	requireBadInput(t, err, "checksum")
}

// endless yields part(0), part(1) and so on, like a small gzip file that unpacks without end.
type endless struct {
	bytes.Buffer
	part func(i int) string
	i    int
}

func (e *endless) Read(p []byte) (int, error) {
	for ; e.Len() < len(p); e.i++ {
		e.WriteString(e.part(e.i))
	}
	return e.Buffer.Read(p)
}

func TestAnEndlessFileIsRefusedInBoundedMemory(t *testing.T) {
	const memoryCap = 2 << 20
	small := limits{bytes: 8 << 20, entries: 1000, references: 10_000}
	repeat := func(text string) func(int) string {
		text = strings.Repeat(text, 1+1000/len(text))
		return func(int) string { return text }
	}
	for _, c := range []struct {
		want, start string
		part        func(int) string
	}{
		{"limit of 8 MiB", `{`, repeat(" ")},
		{"limit of 8 MiB", `{"ops":[{`, repeat(`"debugString":"` + strings.Repeat("x", 900) + `",`)},
		{"may have up to 1000", `{"ops":[`, func(i int) string { return fmt.Sprintf(`{"address":%d},`, i) }},
		{"op 0 appears twice", `{"ops":[`, repeat(`{"address":0},`)},
		{"more than 10000 edges", `{"ops":[{"outs":[`, repeat("0,")},
		{"more than 10000 uses", `{"ops":[{"allocs":[`, repeat("0,")},
		{"nested more than 64", `{"x":`, repeat("[")},
		{"longer than 65536", `{"`, repeat("x")},
		{"longer than 65536", `{"version":`, repeat("1")},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := readJSON(t.Context(), io.MultiReader(strings.NewReader(c.start), &endless{part: c.part}), small)
		runtime.ReadMemStats(&after)
		requireBadInput(t, err, c.want)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(memoryCap), c.want)
	}
}

func TestALargeFileIsRefusedUnread(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "large.json"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Truncate(2<<20)) // zeros, which would be another error if read
	_, err = readJSON(t.Context(), file, limits{bytes: 1 << 20})
	requireBadInput(t, err, "limit of 1 MiB")
}

func TestReadingStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := ReadJSON(ctx, strings.NewReader(fork))
	assert.ErrorIs(t, err, context.Canceled)
}

// A dump has more ops than its graph, for bins and priorities, and must constrain the others alike.
func TestADumpPosesTheSameProblem(t *testing.T) {
	for seed := range 100 {
		rng := seeded(seed)
		m := mix{seed&1 != 0, seed&2 != 0, seed&4 != 0, seed&8 != 0, seed % 3}
		s := randomSpec(rng, 2+rng.IntN(40), m).shuffle(rng)
		var text bytes.Buffer
		require.NoError(t, s.graph().WriteJSON(&text))
		require.True(t, json.Valid(text.Bytes()))
		got, err := solveJSON(t.Context(), &text, Options{Effort: 10})
		require.NoError(t, err)
		order := slices.DeleteFunc(got.Order, func(op Op) bool { return int(op) >= s.ops })
		require.True(t, s.allows(order), "seed %d", seed)
		if want := s.measure(order); !m.bins {
			require.Equal(t, want.Ties, got.Ties)
			require.Equal(t, want.Memory[0].Peak, got.Memory[0].Peak)
			for _, rank := range s.ranks {
				want.Priority += 2 * float64(rank) // the span from the attractor includes both ends
			}
			require.Equal(t, want.Priority, got.Priority)
		}
	}
}

// The file records version 1 of the form, which must stay readable.
func TestTheStoredFormIsUnchanged(t *testing.T) {
	s := newSpec(4)
	s.edges, s.ties, s.links, s.bins = []pair{{0, 1}}, []pair{{0, 3}}, []pair{{1, 2}}, [][][]Op{{{0}, {2, 3}}}
	s.ranks, s.allocs, s.resident = []int{0, 1, 0, 0}, []block{{64, 1, []Op{0, 2}}}, []int64{0, 100}
	var text strings.Builder
	require.NoError(t, s.graph().WriteJSON(&text))
	stored, err := os.ReadFile("testdata/version1.json")
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), text.String())
	got, err := solveJSON(t.Context(), bytes.NewReader(stored), Options{})
	require.NoError(t, err)
	assert.Equal(t, []Op{5, 0, 4, 1, 2, 3}, got.Order)
	assert.EqualValues(t, 164, got.Memory[1].Peak)
}

// FuzzReadJSON wants any text refused as bad input, or else ordered as the constraints say, and
// dumped as a graph of the same cost.
func FuzzReadJSON(f *testing.F) {
	f.Add([]byte(fork))
	f.Add([]byte(gzipped(fork)))
	for _, edit := range faults {
		f.Add([]byte(strings.Replace(fork, edit[0], edit[1], 1)))
	}
	for seed := range 4 {
		var text bytes.Buffer
		require.NoError(f, randomSpec(seeded(seed), 4+4*seed, everything).graph().WriteJSON(&text))
		f.Add(text.Bytes())
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		g, err := readJSON(t.Context(), bytes.NewReader(text), limits{bytes: 1 << 20, entries: 1000, references: 10_000})
		var r *Result
		if err == nil {
			r, err = Solve(t.Context(), g, Options{Objective: objectives[len(text)%2], Effort: 20})
		}
		if err != nil {
			require.Equal(t, diag.BadInput, diag.From(err).Kind, "%v", err)
			return
		}
		requireValid(t, g, r)
		var dump bytes.Buffer
		require.NoError(t, g.WriteJSON(&dump))
		again, err := ReadJSON(t.Context(), &dump)
		require.NoError(t, err)
		measured, err := again.Measure(r.Order)
		require.NoError(t, err)
		require.Len(t, measured.Memory, len(r.Memory))
		if !slices.ContainsFunc(g.terms, func(t term) bool { return t.weight != float64(int32(t.weight)) }) { // or sums round
			require.Equal(t, r, measured)
		}
	})
}

func requireValid(t *testing.T, g *Graph, r *Result) {
	require.Equal(t, numbered(g.ops), append([]Op{}, slices.Sorted(slices.Values(r.Order))...))
	at := places(r.Order)
	for e, kind := range g.kind {
		gap := at[g.to[e]] - at[g.from[e]]
		require.True(t, gap == 1 || gap > 1 && kind != Link, "%v from %d to %d", kind, g.from[e], g.to[e])
	}
	for _, x := range cost(r, Peak) {
		require.False(t, math.IsNaN(x) || math.IsInf(x, 0))
	}
}

// Mutated text is seldom a graph with freedom in it, so this gives the search what a file could
// hold: weights in any lane, of any sign and size.
func TestAnyWeightsGiveAValidOrder(t *testing.T) {
	sizes := []float64{1, -1, 0.3, 1e-300, 5e-324, 1 << 53, -1e18, 1e290, -1e290}
	for seed := range 300 {
		rng := seeded(seed)
		g := randomSpec(rng, 2+rng.IntN(60), mix{links: true, devices: seed % 3}).shuffle(rng).graph()
		for i := range g.terms {
			g.terms[i].weight = sizes[rng.IntN(1+seed%len(sizes))]
			if seed&1 != 0 {
				g.terms[i].lane = uint8(rng.IntN(lanes))
			}
		}
		g.Resident([]int64{0, -5, 1 << 62}[rng.IntN(3)], 0)
		r, err := Solve(t.Context(), g, Options{Objective: objectives[rng.IntN(2)], Effort: 30})
		require.NoError(t, err)
		requireValid(t, g, r)
	}
}
