package main

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/passmgr/passmgr/core/config"
	"github.com/passmgr/passmgr/core/diag"
	"github.com/passmgr/passmgr/core/manager"
)

// startPlugins returns all that c can name: the built-ins, in processes of
// their own if isolate is set, and whatever its plugin blocks serve.
// The caller calls stop when it is done with them, which after an interrupt
// may be some time after ctx has ended, since a checkpoint is still fetched.
func startPlugins(ctx context.Context, c *config.Config, isolate bool, log hclog.Logger) (r manager.Registry, stop func(), err error) {
	if isolate || len(c.Plugins) > 0 {
		return r, nil, diag.Input("this build cannot run plugin processes")
	}
	return builtins(), func() {}, nil
}
