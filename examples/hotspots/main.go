// Command hotspots is a passmgr plugin that changes nothing. It adds to the
// report the layers that take the most time, and what fills each IPU at its fullest.
package main

import "github.com/passmgr/passmgr/core/plugin"

func main() { plugin.Serve(Pass) }
