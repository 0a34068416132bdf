#!/usr/bin/env python3
"""A passmgr pass in Python: common subexpression elimination."""

from __future__ import annotations

import json
from typing import Any

import columns
import plugin_pb2 as pb
import transport

# Ops whose result depends only on their arguments and attributes. Any other is left alone.
PURE = {
    *("const", "iota", "reshape", "transpose", "broadcast", "slice", "concat", "gather", "cast"),
    *("neg", "exp", "log", "sqrt", "tanh", "add", "sub", "mul", "div", "eq", "lt", "le", "select"),
    *("reduce", "matmul", "conv", "relu", "sigmoid", "gelu", "softmax", "normalize"),
}

INFO = pb.PassInfo(
    name="cse",
    doc="compute a repeated expression once",
    options=[
        pb.Option(
            name="window",
            type="int",
            doc="most ops between two that are merged, since the first one's result stays in memory meanwhile",
            default_json="100",
            min=0,
        )
    ],
    after=[
        pb.Rule(pass_name=name, why="it finds tensors by name, and a merged tensor loses its name")
        for name in ("output", "autodiff")
    ],
)


def merge(body: columns.Body, strings: list[str], window: int) -> int:
    """Drop each op that repeats an earlier one, and return how many there were."""
    constrained = {op for edge in body.edges for op in edge}
    seen: dict[object, tuple[int, columns.Value]] = {}
    stand_in: dict[columns.Value, columns.Value] = {}
    kept = []
    for position, op in enumerate(body.ops):
        op.args = [stand_in.get(value, value) for value in op.args]
        if strings[op.kind] in PURE and op not in constrained:
            (result,) = op.results
            # Notes count, or an op that is recomputed on purpose, or in another stage, would be merged.
            key = (op.kind, *op.args, op.attrs, op.notes, result.type, result.place)
            if key in seen and position - seen[key][0] - 1 <= window:
                stand_in[result] = seen[key][1]
                continue
            seen[key] = position, result
        kept.append(op)
    body.ops, body.results = kept, [stand_in.get(value, value) for value in body.results]
    return len(stand_in)


def run(module: pb.Module, options: dict[str, Any]) -> pb.PassReply:
    strings, merged = columns.strings(module), 0
    for func in module.funcs:
        body = columns.unpack(func)
        merged += merge(body, strings, options["window"])
        columns.pack(body, func)
    return pb.PassReply(module=module if merged else None, stats_json=json.dumps({"merged": merged}))


if __name__ == "__main__":
    transport.serve(transport.Pass(INFO, run))
