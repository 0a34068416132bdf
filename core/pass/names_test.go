package pass_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/passmgr/passmgr/core/pass"
)

func TestMatch(t *testing.T) {
	names := []string{"bias", "net.1.bias", "net.1.weight", "net.10.weight", "/net/2/Add", "odd[0]", ""}
	for pattern, want := range map[string][]string{
		"bias":      {"bias"},
		"*.bias":    {"net.1.bias"},
		"net/1":     {"net.1.bias", "net.1.weight"},
		"weight":    {"net.1.weight", "net.10.weight"},
		"net.[2-9]": {"/net/2/Add"},
		"odd[0]":    {"odd[0]"},
	} {
		got, err := pass.Match("frozen", []string{pattern}, names)
		require.NoError(t, err)
		require.Equal(t, want, slices.Sorted(maps.Keys(got)), pattern)
	}
	for _, pattern := range []string{"et.1", "", "net.["} {
		_, err := pass.Match("frozen", []string{pattern}, names)
		require.ErrorContains(t, err, "matches nothing", pattern)
	}
}
