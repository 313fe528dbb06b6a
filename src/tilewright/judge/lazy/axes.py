"""Which slices of an operator's operands give a slice of its results.

Axes get labels, as in `einsum`. An axis with no label is needed whole, and so is every axis of an
operator that is not listed here.
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tilewright.compat.tensors import tensors_in

Labels = tuple[Hashable | None, ...]
Box = dict[Hashable, range]
Arguments = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Window:
    """An axis of a convolution or a pooling, whose kernel covers `span` inputs."""

    span: int
    stride: int
    padding: int
    transposed: bool = False

    def source(self, wanted: range, length: int) -> tuple[range, int]:
        """Return enough inputs for some outputs, and the first output that those give. The outputs
        that see padding which is not really there lie outside the wanted ones."""
        if self.transposed:
            first = min(wanted.start, wanted.start + self.padding - self.span + 1) // self.stride
            first = min(max(first, 0), length - 1)
            stop = (wanted.stop + 2 * self.padding) // self.stride + 2
            return range(first, min(stop, length)), first * self.stride
        first = max(0, wanted.start - math.ceil(self.padding / self.stride))
        stop = (wanted.stop - 1) * self.stride + self.span
        return range(first * self.stride, min(stop, length)), first


@dataclass(frozen=True, slots=True)
class Axes:
    """The labels of the `operands`, by name, and of the `results`.

    `adjust` gives the other arguments that differ for a box. The operator may need a workspace of
    `unfolds` times its largest tensor.
    """

    operands: Mapping[str, Labels] = field(default_factory=dict)
    results: Sequence[Labels] = ()
    windows: dict[Hashable, Window] = field(default_factory=dict)
    adjust: Callable[[Box], Arguments] = lambda box: {}
    unfolds: int = 0


def axes_of(op: Any, given: Arguments, results: Sequence[Tensor]) -> Axes:
    """`given` has all of the operator's arguments, by name."""
    rule = _rule_for(op)
    return rule(given, results) if rule and results else Axes()


def is_elementwise(op: Any) -> bool:
    return _rule_for(op) is _elementwise


def _rule_for(op: Any) -> Callable[[Arguments, Sequence[Tensor]], Axes] | None:
    name = op.overloadpacket.__name__.strip("_")
    if torch.Tag.nondeterministic_seeded in op.tags and "attention" not in name:
        return None
    return _RULES.get(name, _elementwise if torch.Tag.pointwise in op.tags else None)


def _aligned(given: Arguments, results: Sequence[Tensor], whole: Collection[int]) -> Axes:
    """All tensors broadcast with the first result, and the `whole` axes are not to be cut."""
    rank = results[0].dim()
    kept = {at % max(rank, 1) for at in whole}
    labels = tuple(None if at in kept else at for at in range(rank))
    firsts = {name: found[0] for name, each in given.items() if (found := tensors_in([each]))}
    operands = {name: labels[rank - x.dim() :] for name, x in firsts.items() if x.dim() <= rank}
    return Axes(operands, [labels] * len(results))


def _elementwise(given: Arguments, results: Sequence[Tensor]) -> Axes:
    return _aligned(given, results, ())


def _filled(given: Arguments, results: Sequence[Tensor]) -> Axes:
    labels = tuple(range(results[0].dim()))
    return Axes({}, [labels], adjust=lambda box: {"size": [len(box[at]) for at in labels]})


def reduced_axes(given: Arguments, rank: int) -> list[int]:
    """The axes that an operator's `dim` names, which are all of them by default."""
    dims = given.get("dim", given.get("dims"))
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    return [at % max(rank, 1) for at in listed]


def _along(given: Arguments, results: Sequence[Tensor]) -> Axes:
    return _aligned(given, results, reduced_axes(given, results[0].dim()))


def _reduction(given: Arguments, results: Sequence[Tensor]) -> Axes:
    if "other" in given:  # As in `max.other`.
        return _elementwise(given, results)
    rank = given["self"].dim()
    labels = tuple(None if at in reduced_axes(given, rank) else at for at in range(rank))
    left = tuple(each for each in labels if each is not None)
    return Axes({"self": labels}, [labels if each.dim() == rank else left for each in results])


def _last_whole(count: Callable[[Arguments], int]) -> Callable[..., Axes]:
    return lambda given, results: _aligned(given, results, range(-count(given), 0))


def _triangle(given: Arguments, results: Sequence[Tensor]) -> Axes:
    found, last = _elementwise(given, results), results[0].dim() - 1

    def adjust(box: Box) -> Arguments:
        return {"diagonal": given["diagonal"] + box[last - 1].start - box[last].start}

    return Axes(found.operands, found.results, adjust=adjust)


def _product(result: str, **operands: str) -> Callable[..., Axes]:
    """`k` is the axis that is summed over. Any other operand is a bias."""

    def rule(given: Arguments, results: Sequence[Tensor]) -> Axes:
        labels = {name: tuple(None if x == "k" else x for x in of) for name, of in operands.items()}
        bias = tuple(result[len(result) - given["self"].dim() :])
        return Axes({"self": bias, **labels}, [tuple(result)])

    return rule


def _windows(
    given: Arguments, kernel: Sequence[int], count: int, transposed: bool = False
) -> dict[Hashable, Window]:
    columns = kernel, given["stride"] or kernel, given["padding"], given.get("dilation", 1)
    each = (([x] if isinstance(x, int) else list(x)) * count for x in columns)
    return {
        at: Window((size - 1) * dilation + 1, stride, padding, transposed)
        for at, size, stride, padding, dilation in zip(range(count), *each, strict=False)
    }


def _convolution(given: Arguments, results: Sequence[Tensor]) -> Axes:
    kernel, transposed = given["weight"].shape[2:], given["transposed"]
    windows = _windows(given, kernel, len(kernel), transposed)
    channel = "channel" if given["groups"] == 1 else None
    operands: dict[str, Labels] = {
        "input": ("batch", None, *windows),
        "weight": (*((None, channel) if transposed else (channel, None)), *[None] * len(kernel)),
        "bias": (channel,),
    }
    return Axes(operands, [("batch", channel, *windows)], windows, unfolds=math.prod(kernel))


def _pooling(count: int) -> Callable[..., Axes]:
    def rule(given: Arguments, results: Sequence[Tensor]) -> Axes:
        windows = _windows(given, given["kernel_size"], count)
        planes = ("batch", "channel")[: results[0].dim() - count]
        labels = (*planes, *windows)
        # A maximum's index counts from the start of its plane.
        return Axes({"self": labels}, [labels, (*planes, *[None] * count)], windows)

    return rule


def _batch_norm(given: Arguments, results: Sequence[Tensor]) -> Axes:
    labels = tuple(
        at if at == 1 or not given.get("training") else None for at in range(results[0].dim())
    )
    operands: dict[str, Labels] = dict.fromkeys(given, (1,))
    return Axes(operands | {"input": labels}, [labels, (1,), (1,)])


def _group_norm(given: Arguments, results: Sequence[Tensor]) -> Axes:
    labels = (0, *[None] * (results[0].dim() - 1))
    return Axes({"input": labels}, [labels, (0, None), (0, None)], {}, lambda x: {"N": len(x[0])})


def _attention(given: Arguments, results: Sequence[Tensor]) -> Axes:
    if given["query"].shape[:2] != given["key"].shape[:2]:
        return Axes()
    return Axes(_last_whole(lambda _: 2)(given, results).operands, [(0, 1, None, None)])


_RULES: dict[str, Callable[[Arguments, Sequence[Tensor]], Axes]] = {
    name: rule
    for names, rule in {
        "to_copy clone copy fill zero zeros_like ones_like full_like": _elementwise,
        "elu gelu hardsigmoid hardswish hardtanh leaky_relu log_sigmoid_forward mish": _elementwise,
        "prelu_kernel silu softplus softshrink hardshrink threshold celu masked_fill": _elementwise,
        "zeros ones full new_zeros new_ones new_full": _filled,
        "softmax log_softmax safe_softmax cumsum cumprod cummax cummin logcumsumexp": _along,
        "cat flip gather glu roll sort topk": _along,
        "sum mean prod amax amin max min argmax argmin any all logsumexp": _reduction,
        "var std var_mean std_mean norm linalg_vector_norm median": _reduction,
        "triu tril": _triangle,
        "native_layer_norm": _last_whole(lambda given: len(given["normalized_shape"])),
        "constant_pad_nd": _last_whole(lambda given: len(given["pad"]) // 2),
        "adaptive_avg_pool2d adaptive_max_pool2d": _last_whole(lambda _: 2),
        "adaptive_avg_pool3d adaptive_max_pool3d": _last_whole(lambda _: 3),
        "mm": _product("mn", self="mk", mat2="kn"),
        "addmm": _product("mn", mat1="mk", mat2="kn"),
        "bmm": _product("bmn", self="bmk", mat2="bkn"),
        "baddbmm": _product("bmn", batch1="bmk", batch2="bkn"),
        "mv": _product("m", self="mk"),
        "addmv": _product("m", mat="mk"),
        "convolution": _convolution,
        "avg_pool2d max_pool2d_with_indices": _pooling(2),
        "avg_pool3d max_pool3d_with_indices": _pooling(3),
        "native_batch_norm native_batch_norm_legit": _batch_norm,
        "native_batch_norm_legit_no_training": _batch_norm,
        "native_group_norm": _group_norm,
        "scaled_dot_product_flash_attention_for_cpu": _attention,
    }.items()
    for name in names.split()
}
