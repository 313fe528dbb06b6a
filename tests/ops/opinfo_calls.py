"""The ATen calls of PyTorch's OpInfo samples for an operator, and variations of them."""

import functools
import math

import torch
from torch.utils import _pytree as pytree

import tilewright
from tilewright.compat.modes import DispatchMode
from tilewright.ops import dtypes

aten = torch.ops.aten

FLOAT_EXTREMES = (
    -math.inf,
    -1e4,
    -20.5,
    -1,
    -0.5,
    -0.0,
    0,
    1e-3,
    1,
    2.5,
    3,
    90,
    math.inf,
    math.nan,
)
COMPLEX_EXTREMES = (
    0,
    1e-4 - 1e-4j,
    0.5j,
    -0.5,
    2,
    complex(-2, -0.0),
    -2,
    3j,
    -3j,
    7 - 25j,
    -30 + 2j,
)
"""Zero, and both sides of the branch cuts. At infinity, PyTorch's own kernels disagree."""
DEGREES = (-2, 0, 1, 2, 2.5, 7, 17, 30)
DIVISIONS = ("div", "floor_divide", "fmod", "remainder")
"""On integers these have no answer for a zero divisor, and the checker says so."""
UNDEFINED_AT_INFINITY = ("_to_copy", "backward", "layer_norm", "var", "std")
"""A cast to an integer has no defined result. For the others it depends on the order of a sum."""
UNDECIDED = {("logit_backward", 1, "nan"), ("special_zeta", 0, "inf")}
"""PyTorch's kernels disagree on the first. For the second they give NaN where the limit is 0."""
WITH_FLOAT8 = "_to_copy cat clone copy eq fill isnan ne where zero".split()  # noqa: SIM905

INFO_NAMES = {
    "_log_softmax": ["log_softmax"],
    "_safe_softmax": ["torch.ops.aten._safe_softmax.default"],
    "_softmax": ["softmax"],
    "_log_softmax_backward_data": ["log_softmax"],
    "_softmax_backward_data": ["softmax"],
    "_to_copy": ["to", "bfloat16", "bool", "byte", "cdouble", "double", "half", "long"],
    "native_dropout_backward": ["native_dropout_backward"],
    "zero": ["zero_"],
}
"""The OpInfos that call an operator, where their names do not tell."""
BORROWED = {
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "_conj_physical": "neg",
    "conj_physical": "neg",
    "copy": "eq",
    "_foreach_clone": "_foreach_neg",
    "_foreach_powsum": "_foreach_norm",
    "linalg__powsum": "linalg_vector_norm",
}
"""Operators that no sample calls, and those whose calls they take."""


def mapped(change, values):
    return pytree.tree_map_only(torch.Tensor, change, values)


def tensors(values):
    return [each for each in pytree.tree_leaves(values) if torch.is_tensor(each)]


class Recorder(DispatchMode):
    def __init__(self, name):
        super().__init__()
        self.names, self.calls = (name, f"{name}_"), []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket.__name__ in self.names and not (kwargs or {}).get("out"):
            self.calls.append((mapped(lambda each: on("cpu", each.detach()), args), kwargs or {}))
        return op(*args, **(kwargs or {}))


def on(device, tensor):
    """Copy a tensor with the gaps between its elements."""
    memory = torch.empty(0, dtype=tensor.dtype).set_(tensor.resolve_conj().untyped_storage())
    copied = memory.to(device, copy=True)
    return copied.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


@functools.cache
def infos():
    from torch.testing._internal import common_methods_invocations as db

    found = {}
    lists = [value for name, value in vars(db).items() if name.endswith("op_db")]
    for info in {id(each): each for listed in lists for each in listed}.values():
        name = info.name.removeprefix("nn.functional.").replace("special.", "special_")
        found.setdefault(name.replace("linalg.", "linalg_"), []).append(info)
    return found


def samples(name, dtype, **options):
    for info in infos().get(name, ()):
        if dtype in info.supported_dtypes("cpu"):
            few = {"num_input_tensors": [3]} if name.startswith("_foreach") else {}
            for sample in info.sample_inputs("cpu", dtype, **options, **few):
                yield info, sample


def recorded_calls(name, dtype):
    if dtype in dtypes.FLOAT8:
        yield from float8_calls(name, dtype)
    elif name.startswith("_fused_rms_norm"):
        yield from rms_norm_calls(name, dtype)
    else:
        called = BORROWED.get(name, name)
        for source in INFO_NAMES.get(called, [called.removesuffix("_backward")]):
            is_derivative = "backward" in called and source != called
            if not is_derivative or dtypes.category(dtype) > 1:
                yield from calls_of(called, source, dtype, is_derivative)


def calls_of(name, source, dtype, is_derivative):
    for info, sample in samples(source, dtype, requires_grad=is_derivative):
        recorder, function = Recorder(name), info.op or info.inplace_variant
        try:
            with recorder:
                result = function(sample.input, *sample.args, **sample.kwargs)
                if is_derivative:
                    (first, *_) = tensors(result)
                    first.backward(torch.randn_like(first))
        except (RuntimeError, TypeError):
            pass  # Some samples are meant to fail. Their calls must then fail here too.
        for args, kwargs in recorder.calls:
            if kwargs.get("device") is None and all(
                it.layout is torch.strided for it in tensors(args)
            ):
                yield args, kwargs


def float8_calls(name, dtype):
    if name in WITH_FLOAT8:
        for args, kwargs in recorded_calls(name, torch.float32):
            yield (
                mapped(lambda each: each.to(dtype) if each.is_floating_point() else each, args),
                kwargs,
            )
            if name == "_to_copy":
                yield args, {**kwargs, "dtype": dtype}


def rms_norm_calls(name, dtype):
    """On the CPU it is a composite, so its calls cannot be recorded."""
    for _, sample in samples("rms_norm", dtype) if dtype in dtypes.FLOATS else ():
        if not sample.input.shape[-1]:
            continue  # Left to PyTorch, which has no derivative for the CPU.
        x, shape, weight = sample.input, sample.args[0], (*sample.args, None)[1]
        args = x, shape, weight, sample.kwargs.get("eps")
        if name.endswith("backward"):
            rstd, wanted = aten._fused_rms_norm(*args)[1], [True, weight is not None]
            args = torch.randn_like(x), x, shape, rstd, weight, wanted
        yield args, {}


def non_contiguous(tensor):
    spaced = torch.empty((*reversed(tensor.shape), 2), dtype=tensor.dtype)[..., 1]
    return spaced.permute(tuple(reversed(range(tensor.dim())))).copy_(tensor)


def special_values(name, position, dtype):
    if dtype is torch.bool:
        return False, True
    if position and "polynomial" in name:
        endless = [math.inf, math.nan] * dtype.is_floating_point
        return [each for each in DEGREES if each >= 0 or dtype is not torch.uint8] + endless
    if dtype not in dtypes.INTEGERS:
        values = COMPLEX_EXTREMES if dtype.is_complex else FLOAT_EXTREMES
        return [value for value in values if (name, position, str(value)) not in UNDECIDED]
    limits = torch.iinfo(dtype)
    values = [n for n in (limits.min + 1, -7, -1, 0, 1, 2, 7, limits.max) if n >= limits.min]
    if name.startswith(("special_", "polygamma")):  # Far out, an oscillation has no phase left.
        values = [n for n in values if abs(n) < 2**15]
    return [n for n in values if n or position == 0 or name not in DIVISIONS]


def extremes(name, args):
    """Give the tensors among `args` every combination of their dtypes' special values."""
    columns = [
        torch.tensor(special_values(name, position, tensor.dtype), dtype=tensor.dtype)
        for position, tensor in enumerate(tensors(args))
    ]
    places = torch.meshgrid([torch.arange(len(each)) for each in columns], indexing="ij")
    spread = (column[place.flatten()] for column, place in zip(columns, places, strict=True))
    return mapped(lambda _: next(spread), args)


def sprinkled(args, value):
    """Put a value at two places of the first tensor."""
    changed = mapped(lambda each: each.clone(memory_format=torch.contiguous_format), args)
    first = tensors(changed)[0].view(-1)
    first[len(first) // 3 :: len(first) // 2 + 1] = value
    return changed


def variations(name, dtype, quick):
    seen = set()
    for args, kwargs in recorded_calls(name, dtype):
        if not tensors(args) or (quick and tensors(args)[0].numel() < 2):
            continue
        yield args, kwargs
        if not quick:
            yield mapped(non_contiguous, args), kwargs
        leaves = (it.dtype if torch.is_tensor(it) else type(it) for it in pytree.tree_leaves(args))
        if (kinds := (*leaves, str(kwargs))) not in seen and tensors(args)[0].numel():
            seen.add(kinds)
            if is_elementwise(name):
                yield extremes(name, args), kwargs
                yield mapped(lambda each: each.new_empty(3, 0), args), kwargs
            elif dtype in dtypes.FLOATS and not any(word in name for word in UNDEFINED_AT_INFINITY):
                yield from ((sprinkled(args, it), kwargs) for it in (math.nan, math.inf, -math.inf))
        if quick and name != "equal":  # Its first samples differ in shape.
            return


def is_elementwise(name):
    operator = tilewright.ops.OPERATORS[name]
    if name.startswith("_foreach") or isinstance(operator.formula, tilewright.ops.RowFormula):
        return False
    return name != "masked_fill" and operator.formula.parameters.names == tuple(
        operator.signature.parameters
    )
