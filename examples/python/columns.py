"""Turns the columns of a pb.Func into linked objects, and back.

Types, attributes and names stay as indices into the module's tables.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate, islice, pairwise

import plugin_pb2 as pb


@dataclass(eq=False)
class Value:
    type: int
    place: int
    name: int


@dataclass(eq=False)
class Op:
    kind: int
    args: list[Value]
    results: list[Value]
    refs: list[int]
    attrs: int
    notes: int
    node: int
    maker: int
    source: int


@dataclass
class Body:
    params: list[Value]
    ops: list[Op]
    results: list[Value]
    edges: list[tuple[Op, Op]]  # their kinds and makers stay in the pb.Func


def strings(module: pb.Module) -> list[str]:
    """Return the table of strings, with the empty one at index 0."""
    text, ends = module.text, accumulate(module.text_lengths, initial=0)
    return ["", *(text[start:end].decode(errors="replace") for start, end in pairwise(ends))]


def unpack(func: pb.Func) -> Body:
    values = list(map(Value, func.value_types, func.value_places, func.value_names))
    defined, args, refs = iter(values), iter(func.args), iter(func.refs)
    params = list(islice(defined, func.param_count))
    ops = [
        Op(
            kind=func.kinds[i],
            args=[values[number] for number in islice(args, func.arg_counts[i])],
            results=list(islice(defined, func.result_counts[i])),
            refs=list(islice(refs, func.ref_counts[i])),
            attrs=func.op_attrs[i],
            notes=func.op_notes[i],
            node=func.nodes[i],
            maker=func.makers[i],
            source=func.sources[i],
        )
        for i in range(len(func.kinds))
    ]
    edges = [(ops[earlier], ops[later]) for earlier, later in zip(func.edges.earlier, func.edges.later, strict=True)]
    return Body(params, ops, [values[number] for number in func.results], edges)


def pack(body: Body, func: pb.Func) -> None:
    """Replace the columns of func."""
    ops = body.ops
    values = [*body.params, *(value for op in ops for value in op.results)]
    number = {value: i for i, value in enumerate(values)}
    position = {op: i for i, op in enumerate(ops)}

    func.param_count = len(body.params)
    func.results[:] = [number[value] for value in body.results]
    func.value_types[:] = [value.type for value in values]
    func.value_places[:] = [value.place for value in values]
    func.value_names[:] = [value.name for value in values]
    func.kinds[:] = [op.kind for op in ops]
    func.arg_counts[:] = [len(op.args) for op in ops]
    func.result_counts[:] = [len(op.results) for op in ops]
    func.ref_counts[:] = [len(op.refs) for op in ops]
    func.op_attrs[:] = [op.attrs for op in ops]
    func.op_notes[:] = [op.notes for op in ops]
    func.nodes[:] = [op.node for op in ops]
    func.makers[:] = [op.maker for op in ops]
    func.sources[:] = [op.source for op in ops]
    func.args[:] = [number[value] for op in ops for value in op.args]
    func.refs[:] = [ref for op in ops for ref in op.refs]
    func.edges.earlier[:] = [position[earlier] for earlier, _ in body.edges]
    func.edges.later[:] = [position[later] for _, later in body.edges]
