"""Decide the dtype in which each input reaches the formula, and the dtype of each result."""

import enum
import functools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from tilewright.compat.return_types import InferredCall, Placeholder
from tilewright.errors import UsageError
from tilewright.ops import dtypes
from tilewright.ops.dtypes import category
from tilewright.ops.errors import UnsupportedCall
from tilewright.ops.formula import Formula, Promotion, PromotionRule

Casts = tuple[torch.dtype, ...]
"""The dtypes that a value is converted to, one after the other."""

_WIDENED = {torch.bool: torch.int8, torch.float16: torch.float32, torch.bfloat16: torch.float32}
_BOOL_ADDITION = re.compile(r"arith\.addi .* : (?:tensor<\d+x)?i1\b")
_COMPLEX_OF = {dtype.to_real(): dtype for dtype in dtypes.COMPLEX} | {
    torch.bfloat16: torch.complex64
}


class Priority(enum.IntEnum):
    """An input's rank in promotion. A later one counts only if its dtype's category is higher."""

    DIMENSIONED = enum.auto()
    ZERO_DIM = enum.auto()
    NUMBER = enum.auto()


class RuntimeInput(NamedTuple):
    """An argument without its value. It is `loaded` from the device, or else passed by value."""

    dtype: torch.dtype
    priority: Priority
    loaded: bool


class Constexpr(NamedTuple):
    """An argument that is known when the kernel is compiled. `kind` tells 1 from 1.0 and True."""

    value: Any
    kind: type
    loaded: bool = False


Inputs = tuple[RuntimeInput | Constexpr, ...]


class CallDtypes(NamedTuple):
    """The casts of each input, and the dtype of each result."""

    casts: tuple[Casts, ...]
    results: tuple[torch.dtype, ...]


def runtime_inputs(inputs: Inputs, positions: Iterable[int]) -> list[RuntimeInput]:
    return [each for at in positions if isinstance(each := inputs[at], RuntimeInput)]


def common_dtype(inputs: Inputs, positions: Sequence[int]) -> torch.dtype:
    """Return what `torch.result_type` would, for any number of inputs."""
    deciding, common = runtime_inputs(inputs, positions), None
    for priority in Priority:
        if group := [each.dtype for each in deciding if each.priority is priority]:
            dtype = functools.reduce(_promote_types, group)
            if common is not None and common.is_floating_point and dtype.is_complex:
                common = _COMPLEX_OF.get(common, torch.complex32)
            elif common is None or category(dtype) > category(common):
                common = dtype
    if common is None:
        raise UnsupportedCall("the inputs that decide the result's dtype are all constants")
    return common


@functools.lru_cache(maxsize=4096)
def decide(formula: Formula, inputs: Inputs, default: torch.dtype) -> CallDtypes:
    """`default` is PyTorch's default dtype, which integers are promoted to."""
    if not formula.rules:
        return _inferred_from_body(formula, inputs, default)
    types = _by_rules(formula.rules, inputs, default)
    is_plain = all(each[-1] in dtypes.ALL for each in types.casts if each)
    if not is_plain or (formula.results is not None and (torch.bool,) not in types.casts):
        return types
    if (inferred := _infer(formula, inputs, types.casts)) is None:
        return types  # The launch will report why the body does not compile.
    count = len(inferred.dtypes)
    if len(formula.rules) not in (1, count):
        raise UsageError(
            f"{formula.body.__name__} returns {count} value(s), but promotion_methods has"
            f" {len(formula.rules)} entries"
        )
    casts = _bools_as_int8(types.casts) if _BOOL_ADDITION.search(inferred.ir) else types.casts
    return CallDtypes(casts, types.results * (count // len(formula.rules)))


def _by_rules(rules: Sequence[PromotionRule], inputs: Inputs, default: torch.dtype) -> CallDtypes:
    commons = [_promoted(rule, inputs, default) for rule in rules]
    widens = any(rule.promotion is not Promotion.NO_OPMATH for rule in rules)
    # PyTorch rounds a number to the tensors' dtype for a comparison, but not for arithmetic.
    rounds_numbers = all(rule.promotion is Promotion.ALWAYS_BOOL for rule in rules)

    def casts(at: int, each: RuntimeInput | Constexpr) -> Casts:
        if isinstance(each, Constexpr):
            return ()
        promoted = [dtype for rule, dtype in zip(rules, commons, strict=True) if at in rule.inputs]
        if promoted:
            dtype = functools.reduce(_promote_types, promoted)
        elif each.loaded or each.dtype is torch.bool or category(each.dtype) > category(commons[0]):
            dtype = each.dtype
        else:
            dtype = commons[0]
        # Only the library's copies, which name their dtype, get fp8 as it is stored.
        is_encoded = dtype in dtypes.FLOAT8 and rules[0].common is None
        if not (widens or is_encoded) or dtypes.widened(dtype) is dtype:
            return (dtype,)
        is_rounded = each.loaded or rounds_numbers or not widens
        return (dtype, torch.float32) if is_rounded else (torch.float32,)

    results = tuple(map(_result, rules, commons))
    return CallDtypes(tuple(casts(at, each) for at, each in enumerate(inputs)), results)


def _result(rule: PromotionRule, common: torch.dtype) -> torch.dtype:
    if rule.promotion is Promotion.ALWAYS_BOOL:
        return torch.bool
    is_real = rule.promotion is Promotion.COMPLEX_TO_FLOAT
    return rule.result or (common.to_real() if is_real else common)


def _promote_types(first: torch.dtype, second: torch.dtype) -> torch.dtype:
    """PyTorch does not promote fp8. Here it gives way to any other float."""
    if first is second or dtypes.FLOAT8.isdisjoint((first, second)):
        return torch.promote_types(first, second)
    narrow, other = (first, second) if first in dtypes.FLOAT8 else (second, first)
    return torch.float32 if other in dtypes.FLOAT8 else other if category(other) > 1 else narrow


def _promoted(rule: PromotionRule, inputs: Inputs, default: torch.dtype) -> torch.dtype:
    common = rule.common or common_dtype(inputs, rule.inputs)
    if rule.promotion is Promotion.INT_TO_FLOAT and common in dtypes.INTEGRAL:
        return default
    if rule.promotion is Promotion.BOOL_TO_LONG and common is torch.bool:
        return torch.int64
    return common


def _inferred_from_body(formula: Formula, inputs: Inputs, default: torch.dtype) -> CallDtypes:
    """Give each result the dtype that the same expression would have on PyTorch's tensors."""
    attempts = list(dict.fromkeys(_attempts(formula, inputs, default)))
    for casts, (common,) in attempts:
        inferred = _infer(formula, inputs, casts)
        if inferred is None or _BOOL_ADDITION.search(inferred.ir):
            continue
        if unknown := set(inferred.dtypes) - set(dtypes.BY_TRITON_NAME):
            raise UnsupportedCall(
                f"{formula.body.__name__} returns {min(unknown)}, which is not a supported dtype"
            )
        returned = [dtypes.BY_TRITON_NAME[name] for name in inferred.dtypes]
        if not common.is_floating_point and torch.float32 in returned and default is torch.float64:
            continue  # The integers must arrive as float64.
        results = tuple(
            each if at in inferred.explicit else _narrowed(each, common, casts, default)
            for at, each in enumerate(returned)
        )
        return CallDtypes(casts, results)
    return attempts[0]  # The launch will report why the body does not compile.


def _attempts(formula: Formula, inputs: Inputs, default: torch.dtype) -> Iterator[CallDtypes]:
    """Yield the ways to cast the inputs. The first with which the body compiles is used."""
    everything = tuple(range(len(inputs)))
    plain = _by_rules([PromotionRule(everything, Promotion.DEFAULT)], inputs, default)

    def keeping(kept: Collection[torch.dtype]) -> CallDtypes:
        casts = (
            (each.dtype,) if isinstance(each, RuntimeInput) and each.dtype in kept else promoted
            for each, promoted in zip(inputs, plain.casts, strict=True)
        )
        return CallDtypes(tuple(casts), plain.results)

    if formula.keeps_integers and plain.results[0].is_floating_point:
        yield keeping(dtypes.INTEGRAL)
    yield keeping({torch.bool})
    yield CallDtypes(_bools_as_int8(plain.casts), plain.results)
    yield _by_rules([PromotionRule(everything, Promotion.INT_TO_FLOAT)], inputs, default)
    yield keeping(dtypes.INTEGRAL)


def _bools_as_int8(casts: Sequence[Casts]) -> tuple[Casts, ...]:
    """Triton's True + True wraps to False. As bytes they add up, and the sum is stored as True."""
    return tuple((*each, torch.int8) if each[-1:] == (torch.bool,) else each for each in casts)


def _narrowed(
    returned: torch.dtype, common: torch.dtype, casts: Sequence[Casts], default: torch.dtype
) -> torch.dtype:
    """Undo the widening of the inputs in a result."""
    if any(each[-1:] == (returned,) for each in casts) and returned is _WIDENED.get(common):
        return common
    return default if returned is torch.float32 and not common.is_floating_point else returned


def placeholders(inputs: Inputs, casts: Sequence[Casts]) -> list[Any]:
    """Return the arguments as the body gets them, without their values."""
    return [
        Placeholder(dtypes.TRITON_NAMES[steps[-1]], each.loaded)
        if isinstance(each, RuntimeInput)
        else each.value
        for each, steps in zip(inputs, casts, strict=True)
    ]


def _infer(formula: Formula, inputs: Inputs, casts: Sequence[Casts]) -> InferredCall | None:
    inferred = formula.infer(placeholders(inputs, casts))
    if inferred is not None and not inferred.dtypes:
        raise UsageError(f"{formula.body.__name__} returns nothing")
    return inferred
