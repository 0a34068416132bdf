// Package pb is the code generated from plugin.proto.
package pb

//go:generate ../../generate
//go:generate go test -update
