"""Accesses that are contiguous, but that the compiler could not prove to be aligned."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tilewright import ir
from tilewright.launch import Launch, Tensor
from tilewright.perf.advice.case import Case, Proposal, with_attribute
from tilewright.perf.prediction import Pending, Prediction
from tilewright.report import counted, listed
from tilewright.timing import Advice

_WIDEST_BYTES = _MULTIPLE = 16
_ATTRIBUTES = re.compile(r'(?<="tt\.func"\(\) <\{)(?:arg_attrs = \[(.*?)\], )?')
_MOST_SUSPECTS = 6


class _Suspect(NamedTuple):
    """A parameter by its position, or a load of an offset by its id."""

    number: int
    is_load: bool = False


def not_vectorized(case: Case) -> Iterator[Proposal]:
    """Declare all that the narrow accesses depend on to be multiples of 16, and compile again."""
    traffic = case.demand.sample.traffic
    narrow = [
        op_id
        for op_id, access in case.demand.accesses.items()
        if access.lane_bytes < _WIDEST_BYTES and access.instructions > 1
        if op_id in traffic and traffic[op_id].step == access.item_bytes
    ]
    if narrow and (suspects := list(_suspects(case, narrow))):
        yield partial(_advice, case, narrow, suspects, case.start(_aligned(case, suspects)))


def _suspects(case: Case, narrow: Collection[int]) -> Iterator[_Suspect]:
    entry, sources = case.launch.kernel.module.entry, case.sources(narrow)
    for at, parameter in enumerate(entry.parameters):
        attributes = entry.parameter_attributes[at] if entry.parameter_attributes else {}
        is_number = parameter.type.is_pointer or (
            parameter.type.is_integer and parameter.type.bits > 1
        )
        if parameter in sources and is_number and "tt.divisibility" not in attributes:
            yield _Suspect(at)
    for op_id, op in case.operations.accesses.items():
        if op.name == "tt.load" and op.result in sources and "tt.divisibility" not in op.attributes:
            yield _Suspect(op_id, is_load=True)


def _advice(
    case: Case, narrow: Collection[int], suspects: list[_Suspect], pending: Pending
) -> Advice | None:
    after, before = pending.result(), case.demand.accesses
    wider = [at for at in narrow if _lane_bytes(after, at) > before[at].lane_bytes]
    if not wider or after.seconds >= case.prediction.seconds:
        return None
    op_id = case.costliest(wider)
    if 1 < len(suspects) <= _MOST_SUSPECTS:
        others = {it: case.start(_aligned(case, set(suspects) - {it})) for it in suspects}
        needed = [it for it in suspects if _total_bytes(others[it].result()) < _total_bytes(after)]
        suspects = needed or suspects
    is_aligned = case.demand.sample.traffic[op_id].alignment >= _WIDEST_BYTES
    reasons, cures = zip(*(_words(case, each, is_aligned) for each in suspects), strict=True)
    cause = (
        f"{case.what(op_id)} is not vectorized: a thread moves "
        f"{counted(before[op_id].lane_bytes, 'byte')} at "
        f"a time where it could move {_lane_bytes(after, op_id)}, because {listed(reasons)}"
    )
    help = "; ".join(dict.fromkeys(cures))
    return case.advice("not-vectorized", op_id, cause, help, after.seconds)


def _lane_bytes(prediction: Prediction, op_id: int) -> int:
    access = prediction.demand.accesses.get(op_id)
    return access.lane_bytes if access else 0


def _total_bytes(prediction: Prediction) -> int:
    return sum(each.lane_bytes for each in prediction.demand.accesses.values())


def _words(case: Case, suspect: _Suspect, is_aligned: bool) -> tuple[str, str]:
    """Return why the compiler knows no alignment for something, and what to do about it."""
    if suspect.is_load:
        line, cure = case.operations.line(suspect.number).line, "tell it with `tl.multiple_of`"
        cure = cure if is_aligned else f"make such offsets multiples of 16, and {cure}"
        return f"the compiler knows nothing of the value that line {line} loads", cure
    name, given = case.name_of(suspect.number), case.launch.arguments[suspect.number]
    if isinstance(given, Tensor):
        if excess := (given.address - given.storage.address) % _WIDEST_BYTES:
            return f"{name} starts {excess} bytes past a multiple of 16", f"pass a copy of {name}"
    elif isinstance(given, int) and given % _MULTIPLE:
        cure = f"pad the tensors so that {name} is {_rounded(given)}"
        return f"{name} = {given} is no multiple of 16", cure
    return f"Triton does not specialize on {name}", f"take {name} out of `do_not_specialize`"


def _aligned(case: Case, suspects: Collection[_Suspect]) -> Launch:
    """A sketch reads nothing through the changed addresses but what steers it."""
    module, positions = case.launch.kernel.module, {it.number for it in suspects if not it.is_load}
    edits = {
        it.number: partial(_hinted, case.operations.accesses[it.number])
        for it in suspects
        if it.is_load
    }
    launch, arguments = case.edited(edits), list(case.launch.arguments)
    for at in positions:
        if isinstance(given := arguments[at], Tensor):
            excess = (given.address - given.storage.address) % _WIDEST_BYTES
            arguments[at] = replace(given, address=given.address - excess)
        elif isinstance(given, int):
            arguments[at] = _rounded(given)

    def declared(found: re.Match[str]) -> str:
        old = re.findall(r"\{(.*?)\}", found[1] or "{}" * len(module.entry.parameters))
        hint = ["tt.divisibility = 16 : i32"]
        new = (
            ", ".join(filter(None, [each, *hint * (at in positions)]))
            for at, each in enumerate(old)
        )
        return f"arg_attrs = [{', '.join(f'{{{each}}}' for each in new)}], "

    kernel = replace(launch.kernel, ttir=_ATTRIBUTES.sub(declared, launch.kernel.ttir, count=1))
    return replace(launch, kernel=kernel, arguments=tuple(arguments))


def _hinted(load: ir.Op, line: str) -> str:
    rank = max(len(load.result.type.shape), 1)
    return with_attribute(line, f"tt.divisibility = dense<{_MULTIPLE}> : tensor<{rank}xi32>")


def _rounded(value: int) -> int:
    return -(-value // _MULTIPLE) * _MULTIPLE
