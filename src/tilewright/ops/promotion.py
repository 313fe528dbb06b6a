"""Decide the dtype in which each input reaches the formula, and the dtype of each result."""

import enum
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from tilewright.errors import UsageError
from tilewright.ops import dtypes, result_types
from tilewright.ops.errors import Unsupported
from tilewright.ops.formula import Formula, Promotion, Rule

Casts = tuple[torch.dtype, ...]
"""The dtypes that a value is converted to, one after the other."""

_WIDENED = {torch.bool: torch.int8, torch.float16: torch.float32, torch.bfloat16: torch.float32}
_BY_TRITON_NAME = {name: dtype for dtype, name in dtypes.TRITON_NAMES.items()}


class Weight(enum.IntEnum):
    """A lighter input counts only if it is of a higher category (bool, integer, float)."""

    DIMENSIONED = enum.auto()
    ZERO_DIM = enum.auto()
    NUMBER = enum.auto()


class Input(NamedTuple):
    """An argument without its value. It is `loaded` from the device, or else passed by value."""

    dtype: torch.dtype
    weight: Weight
    loaded: bool


class Constant(NamedTuple):
    """An argument that is known when the kernel is compiled. `kind` tells 1 from 1.0 and True."""

    value: Any
    kind: type


Inputs = tuple[Input | Constant, ...]


class Types(NamedTuple):
    casts: tuple[Casts, ...]
    results: tuple[torch.dtype, ...]


def common_dtype(inputs: Inputs, positions: Sequence[int]) -> torch.dtype:
    """Return what `torch.result_type` would, for any number of inputs."""
    voters = [each for at in positions if isinstance(each := inputs[at], Input)]
    common = None
    for weight in Weight:
        if tier := [each.dtype for each in voters if each.weight is weight]:
            dtype = functools.reduce(torch.promote_types, tier)
            if common is None or _category(dtype) > _category(common):
                common = dtype
    if common is None:
        raise Unsupported("the inputs that decide the result's dtype are all constants")
    return common


@functools.lru_cache(maxsize=4096)
def decide(formula: Formula, inputs: Inputs, default: torch.dtype) -> Types:
    """`default` is PyTorch's default dtype, which integers are promoted to."""
    if not formula.rules:
        return _as_the_body_says(formula, inputs, default)
    types = _by_rules(formula.rules, inputs, default)
    if formula.results is not None and (torch.bool,) not in types.casts:
        return types
    if (probed := _probe(formula, inputs, types.casts)) is None:
        return types  # The launch will report why the body does not compile.
    count = len(probed.results)
    if len(formula.rules) not in (1, count):
        raise UsageError(
            f"{formula.body.__name__} returns {count} value(s), but promotion_methods has"
            f" {len(formula.rules)} entries"
        )
    casts = _counting(types.casts) if probed.adds_bools else types.casts
    return Types(casts, types.results * (count // len(formula.rules)))


def _by_rules(rules: Sequence[Rule], inputs: Inputs, default: torch.dtype) -> Types:
    commons = [_promoted(rule, inputs, default) for rule in rules]
    widens = any(rule.promotion is not Promotion.NO_OPMATH for rule in rules)
    # PyTorch rounds a number to the tensors' dtype for a comparison, but not for arithmetic.
    rounds_numbers = all(rule.promotion is Promotion.ALWAYS_BOOL for rule in rules)

    def casts(at: int, each: Input) -> Casts:
        ruling = [dtype for rule, dtype in zip(rules, commons, strict=True) if at in rule.inputs]
        if ruling:
            dtype = functools.reduce(torch.promote_types, ruling)
        elif (
            each.loaded or each.dtype is torch.bool or _category(each.dtype) > _category(commons[0])
        ):
            dtype = each.dtype
        else:
            dtype = commons[0]
        if not widens or dtype not in dtypes.HALVES:
            return (dtype,)
        return (dtype, torch.float32) if each.loaded or rounds_numbers else (torch.float32,)

    return Types(
        tuple(casts(at, each) if isinstance(each, Input) else () for at, each in enumerate(inputs)),
        tuple(
            torch.bool if rule.promotion is Promotion.ALWAYS_BOOL else dtype
            for rule, dtype in zip(rules, commons, strict=True)
        ),
    )


def _promoted(rule: Rule, inputs: Inputs, default: torch.dtype) -> torch.dtype:
    common = common_dtype(inputs, rule.inputs)
    if rule.promotion is Promotion.INT_TO_FLOAT and not common.is_floating_point:
        return default
    if rule.promotion is Promotion.BOOL_TO_LONG and common is torch.bool:
        return torch.int64
    return common


def _as_the_body_says(formula: Formula, inputs: Inputs, default: torch.dtype) -> Types:
    """Give each result the dtype that the same expression would have on PyTorch's tensors."""
    attempts = list(dict.fromkeys(_attempts(inputs, default)))
    for casts, (common,) in attempts:
        probed = _probe(formula, inputs, casts)
        if probed is None or probed.adds_bools:
            continue
        if unknown := set(probed.results) - set(_BY_TRITON_NAME):
            raise Unsupported(
                f"{formula.body.__name__} returns {min(unknown)}, which is no dtype here"
            )
        returned = [_BY_TRITON_NAME[name] for name in probed.results]
        if not common.is_floating_point and torch.float32 in returned and default is torch.float64:
            continue  # The integers must arrive as float64.
        return Types(casts, tuple(_narrowed(each, common, casts, default) for each in returned))
    return attempts[0]  # The launch will report why the body does not compile.


def _attempts(inputs: Inputs, default: torch.dtype) -> Iterator[Types]:
    """Yield the ways to present the inputs to a body, in the order in which they are tried."""
    everything = tuple(range(len(inputs)))
    plain = _by_rules([Rule(everything, Promotion.DEFAULT)], inputs, default)

    def keeping(kept: Collection[torch.dtype]) -> Types:
        casts = (
            (each.dtype,) if isinstance(each, Input) and each.dtype in kept else promoted
            for each, promoted in zip(inputs, plain.casts, strict=True)
        )
        return Types(tuple(casts), plain.results)

    yield keeping({torch.bool})
    yield Types(_counting(plain.casts), plain.results)
    yield _by_rules([Rule(everything, Promotion.INT_TO_FLOAT)], inputs, default)
    yield keeping(dtypes.BITS)


def _counting(casts: Sequence[Casts]) -> tuple[Casts, ...]:
    """Triton's True + True wraps to False. As bytes they add up, and the sum is stored as True."""
    return tuple((*each, torch.int8) if each[-1:] == (torch.bool,) else each for each in casts)


def _narrowed(
    returned: torch.dtype, common: torch.dtype, casts: Sequence[Casts], default: torch.dtype
) -> torch.dtype:
    """Undo the widening of the inputs in a result."""
    if any(each[-1:] == (returned,) for each in casts) and returned is _WIDENED.get(common):
        return common
    return default if returned is torch.float32 and not common.is_floating_point else returned


def _probe(formula: Formula, inputs: Inputs, casts: Sequence[Casts]) -> result_types.Probed | None:
    arguments = [
        result_types.Value(dtypes.TRITON_NAMES[steps[-1]], each.loaded)
        if isinstance(each, Input)
        else each.value
        for each, steps in zip(inputs, casts, strict=True)
    ]
    probed = result_types.probe(formula.body, arguments)
    if probed is not None and not probed.results:
        raise UsageError(f"{formula.body.__name__} returns nothing")
    return probed


def _category(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else int(dtype is not torch.bool)
