"""Operators whose CPU kernel takes less than CUDA's, or gives other results."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tilewright.compat.tensors import is_strided_view, tensors_in

_BAG_PARAMETERS = (
    *("weight", "indices", "offsets", "scale_grad_by_freq", "mode", "sparse"),
    *("per_sample_weights", "include_last_offset", "padding_idx"),
)
_MAXIMUM = 2
_NORMS = ("cosine_similarity", "dist", "linalg_norm", "linalg_vector_norm", "norm", "normalize")
_FFTS = (
    *("_fft_c2c", "_fft_c2r", "_fft_r2c"),
    *(
        f"fft_{kind}fft{axes}"
        for kind in ("", "i", "r", "ir", "h", "ih")
        for axes in ("", "2", "n")
    ),
)
_LONG_SUM = 2**14


def _eliminated(a: torch.Tensor) -> torch.Tensor:
    """Return L and U in one matrix, with no rows exchanged."""
    if not (half := min(a.shape[-2:]) // 2):
        return torch.cat([a[..., :1, :], a[..., 1:, :] / a[..., :1, :1]], -2) if a.numel() else a
    corner = _eliminated(a[..., :half, :half])
    solve = functools.partial(torch.linalg.solve_triangular, corner)
    right = solve(a[..., :half, half:], upper=False, unitriangular=True)
    below = solve(a[..., half:, :half], upper=True, left=False)
    rest = _eliminated(a[..., half:, half:] - below @ right)
    return torch.cat([torch.cat([corner, right], -1), torch.cat([below, rest], -1)], -2)


def _lu(func: Callable[..., Any], *args: Any, pivot: bool = True, **options: Any) -> Any:
    results = func(*args, pivot=True, **options)  # This checks the call, and gives the dtypes.
    if pivot:
        return results
    both = _eliminated(args[0] if args else options["A"])
    if results[1].dtype == torch.int32:
        zeros = both.diagonal(dim1=-2, dim2=-1) == 0
        order = torch.arange(1, zeros.shape[-1] + 1)
        first_zero = ((zeros.cumsum(-1) == 1) * zeros * order).sum(-1)
        values = [both, order.expand_as(results[1]), first_zero][: len(results)]
    else:
        values = list(torch.lu_unpack(both, torch.empty(0), unpack_pivots=False))
    pairs = list(zip(results, values, strict=True))
    if options.get("out") is None:
        return type(results)([value.to(result.dtype).contiguous() for result, value in pairs])
    for result, value in pairs:
        result.resize_(value.shape).copy_(value)
    return results


def _embedding_bag(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """CUDA always says which bag each index is in, and how large each bag is."""
    named = dict(zip(_BAG_PARAMETERS, args, strict=False)) | kwargs
    indices, offsets = named["indices"], named["offsets"]
    output, _, _, largest = func(*args, **kwargs)
    dtype = torch.result_type(indices, offsets)
    bags = torch.searchsorted(offsets[: len(output)], torch.arange(len(indices)), right=True) - 1
    counted = bags[indices != named.get("padding_idx", -1)]
    sizes = counted.bincount(minlength=len(offsets)).to(dtype)
    is_empty = sizes[: len(output), None] == 0
    has_largest = named.get("mode") == _MAXIMUM
    largest = largest.masked_fill(is_empty, -1) if has_largest else largest.new_empty(0)
    return output, bags.to(dtype), sizes, largest


def _norm(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The CPU adds the squares one by one, and loses digits that CUDA's tree of sums keeps."""
    tensors = tensors_in(args)
    is_long = any(each.numel() > _LONG_SUM for each in tensors)
    is_plain = options.get("dtype") is None and not tensors_in(options.values())
    if not (is_long and is_plain and all(each.dtype is torch.float32 for each in tensors)):
        return func(*args, **options)
    wide = (each.double() if isinstance(each, torch.Tensor) else each for each in args)
    return func(*wide, **options).float()


def _topk(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Of the values that tie with the last one chosen, CUDA takes those with the lowest indices."""
    found = func(*args, **options)
    named = dict(zip(("input", "k", "dim", "largest"), args, strict=False)) | options
    x, dim, largest = named.get("input"), named.get("dim", -1), named.get("largest", True)
    if x is None or not is_strided_view(x) or options.get("out") is not None:
        return found
    if not x.dim() or not found[0].numel():
        return found
    last = (found[0].amin if largest else found[0].amax)(dim, keepdim=True)
    if torch.equal((x == last).sum(dim), (found[0] == last).sum(dim)):
        return found
    order = x.argsort(stable=True, dim=dim, descending=largest)
    indices = order.narrow(dim, 0, found[1].shape[dim]).contiguous()
    return type(found)((x.gather(dim, indices), indices))


def _histc(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """CUDA's `histc` takes integers, and the CPU's does not."""
    if not args or args[0].is_floating_point() or "out" in options:
        return func(*args, **options)
    return func(args[0].double(), *args[1:], **options).to(args[0].dtype)


def _fft(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """cuFFT takes fp16, and the CPU's FFT does not."""
    if not args or args[0].dtype not in (torch.half, torch.chalf) or "out" in options:
        return func(*args, **options)
    wide = func(args[0].to(torch.promote_types(args[0].dtype, torch.float)), *args[1:], **options)
    return wide.to(torch.chalf if wide.is_complex() else torch.half)


def _of_bool(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """CUDA's `abs`, `softsign` and `trace` take booleans, and the CPU's do not."""
    if not args or args[0].dtype != torch.bool or options:
        return func(*args, **options)
    result = func(args[0].to(torch.uint8), *args[1:])
    return result.bool() if result.dtype == torch.uint8 else result


def _skipping_nans(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """CUDA's `nansum` and `nanmean` take complex numbers, and the CPU's do not."""
    if not args or not args[0].is_complex() or options.keys() - {"dim", "keepdim"}:
        return func(*args, **options)
    parts = torch.view_as_real(args[0].resolve_conj())
    parts = parts.masked_fill(args[0].isnan()[..., None], torch.nan)
    return torch.complex(*(func(part, *args[1:], **options) for part in parts.unbind(-1)))


def _softmax(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """With `half_to_float`, CUDA takes fp16 and gives fp32."""
    if len(args) != 3 or not args[2]:
        return func(*args, **options)
    if args[0].dtype != torch.half:
        raise RuntimeError("conversion is supported for Half type only")
    return func(args[0].float(), args[1], False, **options)


def _softmax_backward(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The gradient of such a softmax is fp16 again."""
    if len(args) != 4 or options or (args[0].dtype, args[3]) != (torch.float, torch.half):
        return func(*args, **options)
    return func(*args[:3], torch.float).half()


WIDER: dict[str, Callable[..., Any]] = {
    "histc": _histc,
    **dict.fromkeys(("nansum", "nanmean"), _skipping_nans),
    **dict.fromkeys(("abs", "absolute", "__abs__", "softsign", "trace"), _of_bool),
    **dict.fromkeys(_FFTS, _fft),
    **dict.fromkeys(("_softmax", "_log_softmax"), _softmax),
    **dict.fromkeys(("_softmax_backward_data", "_log_softmax_backward_data"), _softmax_backward),
    **dict.fromkeys(("linalg_lu", "linalg_lu_factor", "linalg_lu_factor_ex"), _lu),
}
"""The variants that only add calls which the CPU refuses, and leave the others as they are."""

VARIANTS: dict[str, Callable[..., Any]] = {
    **WIDER,
    "topk": _topk,
    **dict.fromkeys(_NORMS, _norm),
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only"), _embedding_bag),
}
"""By the operator's name. Each takes the CPU's function, and then the call's arguments."""
