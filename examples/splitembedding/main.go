// Command splitembedding is a passmgr plugin that saves memory. It moves large
// embedding tables off the chip, and looks through them a band of rows at a time.
package main

import "github.com/passmgr/passmgr/core/plugin"

func main() { plugin.Serve(Pass) }
