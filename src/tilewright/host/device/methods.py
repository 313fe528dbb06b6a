"""The tensor methods that move data between host and device, or say where it is."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from tilewright.compat.tensors import unwatched
from tilewright.host.device import (
    allocator,
    extensions,
    names,
    overrides,
    peers,
    sharded,
    switch,
    written,
)
from tilewright.host.device.memory import (
    PINNED,
    adopt,
    device_index,
    device_of,
    first_device,
    on_device,
)
from tilewright.host.device.operators import Args, Kwargs, Operator
from tilewright.host.device.places import CPU, cuda, default_place, named_index, names_device

Handler = Callable[[Args, Kwargs], Any]

_attention = Operator.of(scaled_dot_product_attention)
_empty_like = Operator.of(torch.empty_like)
_convert = Operator.of(Tensor.to)


def _move(tensor: Tensor, place: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
    if dtype is not None:
        options["dtype"] = dtype
    source = device_index(tensor)
    target = source if place is None else named_index(place)
    if target == source and (target is not None or place is None):
        return _convert((tensor,), options)
    if target is None and source is None:
        return tensor.to(place, **options)
    if target is not None and written.is_empty_on_host(tensor):
        layout = options.get("memory_format", torch.preserve_format)
        like = {"device": cuda(target), "dtype": dtype, "memory_format": layout}
        return _empty_like((tensor,), like)
    if source is not None and target is not None:
        peers.copied(source, target)
        moved = _convert((tensor,), {**options, "device": cuda(target), "copy": True})
    else:
        moved = tensor.to(place if target is None else CPU, **{**options, "copy": True})
    if moved.grad_fn is not None:
        moved.grad_fn.register_prehook(functools.partial(_copy_gradients, source is None))
    if target is not None:
        adopt(moved, target)
    return moved


def _copy_gradients(to_host: bool, gradients: tuple[Tensor | None, ...]) -> tuple[Any, ...]:
    """Copy a gradient that crosses from one device to another, since a storage is on only one."""
    with unwatched():
        with overrides.paused():
            copies = tuple(None if each is None else each.clone() for each in gradients)
        if to_host:
            overrides.keep_on_host(copies)
    return copies


def _get_device(tensor: Tensor) -> int:
    return -1 if (index := device_index(tensor)) is None else index


def _to(args: Args, kwargs: Kwargs) -> Any:
    options = dict(kwargs)
    place = options.pop("device", None)
    others = [options.pop(key) for key in ("other", "tensor") if key in options]
    switches = iter(("non_blocking", "copy"))
    for value in (*args[1:], *others):
        if isinstance(value, Tensor):
            place, options["dtype"] = device_of(value), value.dtype
        elif isinstance(value, bool):
            options[next(switches)] = value
        elif isinstance(value, (torch.dtype, type)):
            options["dtype"] = value
        elif value is not None:
            place = value
    return _move(args[0], place, **options)


def _cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    if device is not None and not names_device(device):
        raise RuntimeError("Invalid device, must be cuda device")
    return _move(tensor, "cuda" if device is None else device, **options)


def _type(tensor: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        name = tensor.type()
        return name.replace("torch.", "torch.cuda.") if on_device(tensor) else name
    if isinstance(dtype, torch.dtype):
        return _move(tensor, None, dtype)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    dtype = torch.empty(0, device=CPU).type(name.replace(".cuda", "")).dtype
    if ".cuda" not in name:
        return _move(tensor, CPU, dtype)
    return _move(tensor, None if on_device(tensor) else "cuda", dtype)


def _as_tensor(func: Callable[..., Tensor]) -> Handler:
    """Handle a factory that shares its argument's memory where it can."""

    def handle(args: Args, kwargs: Kwargs) -> Any:
        options = dict(kwargs)
        place = options.pop("device", None)
        if place is None:
            place = default_place()
        data = args[0] if args else options.get("data", options.get("obj"))
        if isinstance(data, Tensor):
            return _move(Operator.of(func, factory=False)(args, options), place)
        return _move(func(*args, **options, device=CPU), place)

    return handle


def _pin_memory(tensor: Tensor, device: Any = None) -> Tensor:
    if on_device(tensor):
        raise RuntimeError(f"cannot pin '{_type(tensor)}' only dense CPU tensors can be pinned")
    if PINNED.find(tensor) is None:
        tensor = tensor.clone()
        PINNED.add(tensor.untyped_storage(), tensor.element_size())
    return tensor


def _host_only(func: Callable[..., Any]) -> Callable[..., Any]:
    def convert(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if on_device(tensor):
            if not kwargs.get("force"):
                raise TypeError(
                    f"can't convert {device_of(tensor)} device type tensor to numpy. Use"
                    " Tensor.cpu() to copy the tensor to host memory first."
                )
            tensor = tensor.clone()
        return func(tensor, *args, **kwargs)

    return convert


def _grad(tensor: Tensor) -> Tensor | None:
    gradient = tensor.grad
    index = device_index(tensor)
    # FSDP gives a parameter on a GPU the gradient that it has offloaded to pinned memory.
    if index is not None and gradient is not None and PINNED.find(gradient) is None:
        adopt(gradient, index)
    return gradient


def _repr(tensor: Tensor, **options: Any) -> str:
    with switch.watching():
        return str(torch._tensor_str._str(tensor, **options))  # type: ignore[no-untyped-call]


def _format(tensor: Tensor, spec: str) -> str:
    if spec or (not tensor.dim() and type(tensor) is Tensor):
        return format(tensor, spec)
    with switch.watching():
        return str(tensor)


def _attend(args: Args, kwargs: Kwargs) -> Any:
    """Allow the CPU's attention kernels where the script has asked for one of CUDA's."""
    if args and sharded.is_sharded(args[0]):
        return sharded.attend(*args, **kwargs)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return _attention(args, kwargs)


def _communicate(collective: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    """The other ranks wait for this call, so it is made exactly once, and as it is."""
    result = collective(*args, **kwargs)
    if (device := first_device((*args, *kwargs.values()))) is not None:
        adopt(result, device)
    return result


def _naming_devices(func: Callable[..., Any]) -> Callable[..., Any]:
    """Let a bare index mean a GPU, which PyTorch allows only where it finds one."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is int:
            args = (f"cuda:{args[0]}", *args[1:])
        elif args and isinstance(args[0], Tensor):
            args = (device_of(args[0]), args[0].dtype, *args[1:])
        if type(kwargs.get("device")) is int:
            kwargs["device"] = f"cuda:{kwargs['device']}"
        return func(*args, **kwargs)

    return call


def unpacking(func: Callable[..., Any]) -> Handler:
    return lambda args, kwargs: func(*args, **kwargs)


def _getter(name: str) -> Any:
    return getattr(Tensor, name).__get__


_METHODS: dict[Any, Callable[..., Any]] = {
    _getter("device"): device_of,
    _getter("is_cuda"): on_device,
    _getter("is_cpu"): lambda tensor: tensor.is_cpu and not on_device(tensor),
    _getter("grad"): _grad,
    _getter("_grad"): _grad,
    Tensor.get_device: _get_device,
    torch.get_device: _get_device,
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda tensor, **options: _move(tensor, CPU, **options),
    Tensor.type: _type,
    Tensor.type_as: lambda tensor, other: _move(tensor, device_of(other), other.dtype),
    Tensor.pin_memory: _pin_memory,
    Tensor.is_pinned: lambda tensor, device=None: PINNED.find(tensor) is not None,
    Tensor.numpy: _host_only(Tensor.numpy),
    Tensor.__array__: _host_only(Tensor.__array__),
    Tensor.__repr__: _repr,
    Tensor.__format__: _format,
    torch.device: _naming_devices(torch.device),
    torch._C._nn._parse_to: _naming_devices(torch._C._nn._parse_to),
}

HANDLERS: dict[Any, Handler] = {
    **{func: unpacking(method) for func, method in _METHODS.items()},
    **{
        getattr(Tensor, name): unpacking(getattr(Tensor, name)) for name in names.SAME_ON_ANY_DEVICE
    },
    Tensor.to: _to,
    scaled_dot_product_attention: _attend,
    torch.as_tensor: _as_tensor(torch.as_tensor),
    torch.asarray: _as_tensor(torch.asarray),
}


def handler_for(func: Any) -> Handler:
    """Return the handler of a function that `HANDLERS` does not list."""
    if getattr(func, "__name__", "") in ("__get__", "__set__", "__delete__"):
        return unpacking(func)
    if str(getattr(func, "__module__", "")).startswith(names.COLLECTIVES):
        return functools.partial(_communicate, func)
    if overrides.is_custom(func):
        native = functools.partial(extensions.call_operator, Operator.of(func), func)
        return functools.partial(overrides.call_custom, native, func)
    operator = Operator.of(func)
    if operator.name in names.SIZED | names.SIZED_LIKE:
        return functools.partial(allocator.make_if_it_fits, operator)
    return operator
