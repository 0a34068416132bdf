package manager

import (
	"slices"
	"strings"

	"github.com/passmgr/passmgr/core/backend"
	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/pass"
)

// Registry holds the passes and backends that a config can name.
type Registry struct {
	Passes   []*pass.Pass
	Backends []*backend.Backend // the first is used when a config names none
}

// Pass finds a pass, whatever the letter case of name.
func (r Registry) Pass(name string) (*pass.Pass, error) {
	return lookup("pass", name, r.Passes, func(p *pass.Pass) string { return p.Name })
}

// Backend finds a backend, whatever the letter case of name.
func (r Registry) Backend(name string) (*backend.Backend, error) {
	return lookup("backend", name, r.Backends, func(b *backend.Backend) string { return b.Name })
}

func lookup[T any](kind, name string, items []*T, nameOf func(*T) string) (*T, error) {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = nameOf(item)
	}
	i := slices.Index(names, name)
	if i < 0 {
		i = slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
	}
	if i < 0 {
		return nil, diag.Input("there is no %s called %q", kind, name).Suggest(name, names).
			Hint("`passmgr plugins` lists the built-in ones; one of your own needs a plugin block")
	}
	return items[i], nil
}
