"""The arguments that are not sizes, and the values of them that a proof goes through."""

import enum
import inspect
import itertools
import re
import sys
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from tilewright.compat.tensors import pytree
from tilewright.prover.shapes.space import ShapeSpace
from tilewright.prover.tracing.calls import Call
from tilewright.prover.tracing.trace import Trace, Untraceable
from tilewright.prover.tracing.tracer import Tracer
from tilewright.support.frames import module_of, real_caller

_PLAIN = (str, bytes, bool, int, float, type(None), enum.Enum, torch.dtype, torch.Size)
_MAX_SHOWN = 40
_ONLY_PRINT = ("_pytest.", "reprlib", "tilewright.prover.")
"""They look at a value to word a failed `assert`, or to pass it on."""


@dataclass(frozen=True, slots=True)
class Flag:
    """An argument, or the `leaf` of one, with the values to try besides the example's."""

    name: str
    argument: str
    others: tuple[Any, ...]
    leaf: int | None = None


@dataclass(frozen=True, slots=True)
class Variant:
    """The example's call with other values, which `words` gives as keywords."""

    call: Call
    words: str


class Flags:
    """`held` words the arguments that may have values beyond those in `variants`.

    The `checked` ones have none, since the function or `requires` refuses all others.
    """

    def __init__(self, tracer: Tracer, space: ShapeSpace, example: Trace) -> None:
        self._call = call = tracer.call
        self.flags: list[Flag] = []
        self.held: list[str] = []
        self.checked: dict[str, list[Any]] = {}
        for name, value in call.values.items():
            declared, is_closed = _declared(call, name)
            if _is_opaque(value) and not is_closed:
                allowed = allowed_values(tracer, space, example, name)
                self.checked |= {name: allowed} if allowed else {}
                declared, is_closed = [*declared, *(allowed or ())], allowed is not None
            others = _distinct([value, *declared])[1:]
            self.flags += [Flag(name, name, tuple(others))] * bool(others)
            for at, (path, leaf) in enumerate(pytree.tree_flatten_with_path(value)[0]):
                if path and isinstance(leaf, bool):
                    self.flags.append(Flag(name + pytree.keystr(path), name, (not leaf,), at))
                elif path and _is_opaque(leaf):
                    self.held.append(f"{name}{pytree.keystr(path)} is {_shown(leaf)}")
            if isinstance(value, list | dict) or (isinstance(value, tuple) and not value):
                self.held.append(f"len({name}) is {len(value)}")
            is_covered = is_closed or (
                value is None and others and not any(map(_is_opaque, others))
            )
            if _is_opaque(value) and not is_covered:
                self.held.append(f"{name} is {' or '.join(map(_shown, (value, *others)))}")
        for parameter in call.parameters.values():
            is_open = parameter.kind is parameter.VAR_KEYWORD
            if is_open and len(re.findall(rf"\b{parameter.name}\b", _source(call.function))) != 1:
                self.held.append(f"**{parameter.name} has nothing more")

    def unchecked_in(self, tracer: Tracer, space: ShapeSpace, example: Trace) -> Iterator[str]:
        """Name the `checked` arguments that a variant's checks let have further values."""
        for name, known in self.checked.items():
            allowed = allowed_values(tracer, space, example, name)
            if allowed is None or len(_distinct([*known, *allowed])) > len(_distinct(known)):
                yield name

    def variants(self) -> Iterator[Variant]:
        """Yield every other combination, those with the fewest changes first."""
        for count in range(1, len(self.flags) + 1):
            for flags in itertools.combinations(self.flags, count):
                for values in itertools.product(*(flag.others for flag in flags)):
                    changes = list(zip(flags, values, strict=True))
                    words = ", ".join(f"{flag.name}={_shown(value)}" for flag, value in changes)
                    yield Variant(self._call.changed(_applied(self._call.values, changes)), words)


def _applied(values: Mapping[str, Any], changes: Sequence[tuple[Flag, Any]]) -> dict[str, Any]:
    changed: dict[str, Any] = {}
    for flag, value in sorted(changes, key=lambda change: change[0].leaf is None):
        if flag.leaf is None:
            changed[flag.argument] = value
        else:
            leaves, tree = pytree.tree_flatten(changed.get(flag.argument, values[flag.argument]))
            leaves[flag.leaf] = value
            changed[flag.argument] = pytree.tree_unflatten(leaves, tree)
    return changed


def _declared(call: Call, name: str) -> tuple[list[Any], bool]:
    """Return the values that the function names for an argument, and whether that is all."""
    value, parameter = call.values[name], call.parameters.get(name)
    found: list[Any] = []
    kinds: list[Any] = [type(value)]
    if parameter:
        found += [parameter.default] * (parameter.default is not parameter.empty)
        kinds += _alternatives(_annotation(call, parameter))
        is_tested = re.search(rf"(?<![\w.]){name} is (not )?None", _source(call.function))
        found += [None] * bool(is_tested or re.search("None|Optional", str(parameter.annotation)))
    is_closed = False
    for kind in kinds:
        if kind is bool or isinstance(kind, enum.EnumMeta):
            members: Any = (False, True) if kind is bool else tuple(kind)
        else:
            members = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()
        found += members
        is_closed |= any(_same(value, member) for member in members)
    return found, is_closed


def _annotation(call: Call, parameter: inspect.Parameter) -> Any:
    if isinstance(parameter.annotation, str):
        with suppress(Exception):  # It may name what only a type checker imports.
            function = getattr(call.function, "forward", call.function)
            return inspect.signature(function, eval_str=True).parameters[parameter.name].annotation
    return parameter.annotation


def _alternatives(annotation: Any) -> Sequence[Any]:
    is_union = "Union" in str(typing.get_origin(annotation))
    return typing.get_args(annotation) if is_union else [annotation]


def _source(function: Any) -> str:
    try:
        return inspect.getsource(getattr(function, "forward", function))
    except (OSError, TypeError):
        return ""


class _Stranger:
    """A value that equals nothing. It notes what it is compared with, and any other use."""

    def __init__(self) -> None:
        self.compared: list[Any] = []
        self.is_used = False

    def __eq__(self, other: object) -> bool:
        self.compared.append(other)
        return False

    def _use(self) -> None:
        caller = real_caller(sys._getframe(2), ["abc"])
        self.is_used |= not (caller and module_of(caller).startswith(_ONLY_PRINT))

    def __bool__(self) -> bool:
        self._use()
        return True

    def __hash__(self) -> int:
        self._use()
        return 0

    def __getattr__(self, name: str) -> Any:
        self._use()
        raise AttributeError(name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this."""
        self._use()
        return _Stranger


def allowed_values(
    tracer: Tracer, space: ShapeSpace, example: Trace, name: str
) -> list[Any] | None:
    """Return the values that a check compares an argument with, if it refuses any other."""
    stranger = _Stranger()

    def run(value: object) -> Trace:
        return tracer.run(space.layouts, space.examples, symbolic=True, changed={name: value})

    def always_refuses(trace: Trace) -> bool:
        is_refused = trace.is_refused and not trace.launches and not trace.refusal_has_guards
        return is_refused and set(trace.branches) <= set(example.checks)

    try:
        if not always_refuses(run(stranger)) or stranger.is_used:
            return None
        allowed = [*stranger.compared, *[None] * (not always_refuses(run(None)))]
    except Untraceable:
        return None
    sources = _source(tracer.call.function) + _source(tracer.contract)
    has_identity_test = re.search(rf"\b{re.escape(name)} is (?!(not )?None\b)", sources)
    is_seen = any(_same(tracer.call.values[name], each) for each in allowed)
    is_plain = all(isinstance(each, _PLAIN) for each in allowed)
    return allowed if is_seen and is_plain and not has_identity_test else None


def _is_opaque(value: Any) -> bool:
    """Whether this is a single value that no symbol stands for."""
    is_number = isinstance(value, torch.Tensor | bool) or type(value) in (int, float)
    return not is_number and pytree.tree_structure(value).is_leaf()


def _same(one: Any, other: Any) -> bool:
    plain = (isinstance(it, _PLAIN) for it in pytree.tree_leaves((one, other)))
    return one is other or (type(one) is type(other) and all(plain) and one == other)


def _distinct(values: Sequence[Any]) -> list[Any]:
    return [it for at, it in enumerate(values) if not any(_same(it, seen) for seen in values[:at])]


def _shown(value: Any) -> str:
    if all(isinstance(it, _PLAIN) for it in pytree.tree_leaves(value)):
        text = str(value) if isinstance(value, enum.Enum) else repr(value)
        return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."
    return getattr(value, "__name__", None) or f"the given {type(value).__name__}"
