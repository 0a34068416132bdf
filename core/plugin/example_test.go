package plugin_test

import (
	"context"
	"fmt"
	"log"

	"github.com/passmgr/passmgr/core/ir"
	"github.com/passmgr/passmgr/core/pass"
	"github.com/passmgr/passmgr/core/plugin"
)

var count = pass.New(pass.Spec[struct{}]{
	Name: "count",
	Doc:  "count the ops",
	Run: func(_ context.Context, u *pass.Unit, _ struct{}) error {
		u.Stat("ops", u.Module.NumOps())
		return nil
	},
})

// This is the whole of a plugin's main function.
func ExampleServe() {
	plugin.Serve(count)
}

func ExampleLoopback() {
	ctx := context.Background()
	client, err := plugin.Loopback(ctx, plugin.Set{Passes: []*pass.Pass{count}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	u := &pass.Unit{Module: ir.NewModule()}
	err = client.Passes[0].Run(ctx, u, nil)
	fmt.Println(client.Passes[0].Name, u.Stats, err)
	// Output: count map[ops:0] <nil>
}
