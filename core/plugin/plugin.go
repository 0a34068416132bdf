// Package plugin runs passes and backends in processes of their own, with the
// same results as inside passmgr.
//
// An author needs only [Serve]:
//
//	func main() { plugin.Serve(splitcols.Pass) }
//
// A driver calls [Start], and gets passes and backends that it uses like any
// others. A plugin runs with the user's rights: the separate process contains
// its crashes, and is no sandbox.
//
// The transport is hashicorp/go-plugin over gRPC. plugin.proto and
// docs/protocol.md describe it, for plugins in other languages.
package plugin

import (
	"context"

	goplugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/passmgr/passmgr/core/backend"
	"github.com/passmgr/passmgr/core/pass"
	"github.com/passmgr/passmgr/core/plugin/internal/pb"
)

// Set is what one plugin serves.
type Set struct {
	Passes   []*pass.Pass
	Backends []*backend.Backend
}

const (
	protocolVersion = 1
	serviceName     = "passmgr"

	// window lets several chunks be in flight from the start; gRPC's own grows slowly from 64 KiB.
	window = 8 << 20
)

// handshake tells a plugin that passmgr started it. It is not a secret.
var handshake = goplugin.HandshakeConfig{MagicCookieKey: "PASSMGR_PLUGIN", MagicCookieValue: "passes and backends"}

// versions is what both ends give go-plugin. The host has no server.
func versions(s *server) map[int]goplugin.PluginSet {
	return map[int]goplugin.PluginSet{protocolVersion: {serviceName: &service{server: s}}}
}

type service struct {
	goplugin.NetRPCUnsupportedPlugin
	server *server
}

func (s *service) GRPCServer(_ *goplugin.GRPCBroker, g *grpc.Server) error {
	pb.RegisterPluginServer(g, s.server)
	return nil
}

func (*service) GRPCClient(_ context.Context, _ *goplugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return pb.NewPluginClient(conn), nil
}

func newGRPCServer(options []grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(options, grpc.InitialWindowSize(window), grpc.InitialConnWindowSize(window))...)
}

func dialOptions() []grpc.DialOption {
	return []grpc.DialOption{grpc.WithInitialWindowSize(window), grpc.WithInitialConnWindowSize(window)}
}
