"""Serves passes to passmgr. docs/protocol.md describes each step."""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NoReturn

import grpc

import plugin_pb2 as pb

PROTOCOL_VERSION = 1
CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Pass:
    """A pass. run gets the module and the options, already checked, and may change the module and return it."""

    info: pb.PassInfo
    run: Callable[[pb.Module, dict[str, Any]], pb.PassReply]


def serve(*passes: Pass) -> NoReturn:
    """Answer passmgr until it is done, or gone."""
    if os.environ.pop("PASSMGR_PLUGIN", "") != "passes and backends":
        print("This is a plugin, which passmgr starts. Name it in a plugin block of plugins.hcl.", file=sys.stderr)
        sys.exit(2)
    server = grpc.server(ThreadPoolExecutor(), handlers=[_service(passes)])
    socket = os.path.join(os.environ["PLUGIN_UNIX_SOCKET_DIR"], "socket")
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    print(f"1|{PROTOCOL_VERSION}|unix|{socket}|grpc", flush=True)
    sys.stdin.buffer.read()  # ends when passmgr does, however that happens
    sys.stdout.flush()
    os._exit(0)  # sys.exit would wait for a pass that is still running


def _service(passes: Iterable[Pass]) -> grpc.GenericRpcHandler:
    by_name = {each.info.name: each for each in passes}

    def describe(_request: pb.DescribeRequest, _context: grpc.ServicerContext) -> pb.Description:
        return pb.Description(passes=[each.info for each in by_name.values()])

    def run_pass(chunks: Iterator[pb.Chunk], _context: grpc.ServicerContext) -> Iterator[pb.Chunk]:
        request = pb.PassRequest.FromString(b"".join(chunk.data for chunk in chunks))
        blob = _run(by_name[request.context.name], request).SerializeToString()
        for start in range(0, len(blob), CHUNK_BYTES):
            yield pb.Chunk(data=blob[start : start + CHUNK_BYTES])
        yield pb.Chunk(last=True)

    methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
        "Describe": grpc.unary_unary_rpc_method_handler(
            describe, pb.DescribeRequest.FromString, pb.Description.SerializeToString
        ),
        "RunPass": grpc.stream_stream_rpc_method_handler(run_pass, pb.Chunk.FromString, pb.Chunk.SerializeToString),
    }
    return grpc.method_handlers_generic_handler("passmgr.v1.Plugin", methods)


def _run(chosen: Pass, request: pb.PassRequest) -> pb.PassReply:
    try:
        return chosen.run(request.module, json.loads(request.context.options_json) or {})
    except Exception:  # noqa: BLE001 - whatever went wrong, passmgr should name the pass and show it
        return pb.PassReply(failure=pb.Failure(message=f"crashed: {traceback.format_exc().rstrip()}"))
