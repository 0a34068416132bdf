package option_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/option"
)

type options struct {
	Factor int            `opt:"factor,required" min:"1" max:"64" doc:"slices"`
	Phases int            `opt:"phases" min:"2"`
	Method string         `opt:"method" enum:"unroll,loop"`
	Rate   float64        `opt:"rate" min:"0"`
	Layers []string       `opt:"layers"`
	Dims   map[string]int `opt:"dims"`
	Clip   *float64       `opt:"clip"`
	Small  uint8          `opt:"small"`
	File   string         `opt:"file,path"`
	On     bool           `opt:"on"`
	Other  int
}

func TestDecode(t *testing.T) {
	shared := []string{"default"}
	got := options{Rate: 0.5, Layers: shared, Other: 7}
	require.NoError(t, option.Decode(option.Values{
		"FACTOR": 4.0, "method": "Loop", "layers": "one", "dims": map[string]any{"n": "3"}, "clip": 1, "on": true, "file": nil,
	}, &got))
	assert.Equal(t, options{
		Factor: 4, Method: "loop", Rate: 0.5, Layers: []string{"one"}, Dims: map[string]int{"n": 3}, Clip: new(1.0), On: true, Other: 7,
	}, got)
	assert.Equal(t, []string{"default"}, shared)
}

func TestRefusals(t *testing.T) {
	for want, values := range map[string]option.Values{
		"factor: this option is required": {},
		`did you mean "factor"`:           {"facter": 1},
		"use at least 1":                  {"factor": 0},
		"use at most 64":                  {"factor": 65},
		"1.5 is not a whole number":       {"factor": 1.5},
		"1e+30 is too large":              {"factor": 1e30},
		`"1,5" is not a finite number`:    {"factor": 1, "rate": "1,5"},
		"use at most 255":                 {"factor": 1, "small": 256},
		"is not one of unroll, loop":      {"factor": 1, "method": "roll"},
		"3 is not a string":               {"factor": 1, "layers": []any{3}},
		"is not a table":                  {"factor": 1, "dims": 3},
		"1 is not true or false":          {"factor": 1, "on": 1},
		"factor is set twice":             {"factor": 1, "Factor": 2},
	} {
		err := option.Decode(values, &options{})
		require.ErrorContains(t, err, want)
		assert.Equal(t, diag.BadInput, diag.From(err).Kind)
	}
}

// A plugin's schema and values both travel as JSON, and are checked at each end.
func TestChecksAgreeAcrossJSON(t *testing.T) {
	schema := option.Describe(options{Layers: []string{"a"}})
	want, err := schema.Check(option.Values{"factor": 2, "dims": map[string]int{"n": 1}})
	require.NoError(t, err)

	var remote struct {
		Schema option.Schema
		Values option.Values
	}
	text, err := json.Marshal(map[string]any{"Schema": schema, "Values": want})
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &remote))
	for _, s := range []option.Schema{schema, remote.Schema} {
		got, err := s.Check(remote.Values)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestFormat(t *testing.T) {
	assert.Equal(t, `{ "a" = [1, 0.5, true], "b" = "$${x}\u000a\\" }`,
		option.Format(map[string]any{"b": "${x}\n\\", "a": []any{1, 0.5, true}}))
}
