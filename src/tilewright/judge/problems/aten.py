"""An ATen operator as a problem. Its inputs are made from its schema."""

import itertools
from collections.abc import Callable
from typing import Any, cast

import torch

from tilewright.compat.modes import schema
from tilewright.compat.schemas import aten_names, aten_overloads, decomposition_of
from tilewright.errors import UsageError
from tilewright.judge.problems.cases import Case, Kept, Rejects, Setup
from tilewright.judge.submission import Options
from tilewright.support.spelling import did_you_mean

Shape = tuple[int, ...]
Overload = tuple[Callable[..., Any], list[tuple[str, str]]]
"""An overload, with the name and type of each argument that it needs."""

_USUAL, _FULL, _FULL_PRODUCT = (48, 256), (8192, 16384), (4096, 4096)
_SHAPES: dict[str, Shape] = {
    "odd sizes": (37, 131),
    "one long axis": (10007,),
    "longer rows": (3, 5003),
    "four axes": (2, 3, 5, 7),
    "one element": (1, 1),
    "no axes": (),
}
# The shapes of a product's tensors, from m, k and n.
_PRODUCTS = {
    "addmm": ("n", "mk", "kn"),
    "addmv": ("m", "mk", "k"),
    "baddbmm": ("bmn", "bmk", "bkn"),
    "bmm": ("bmk", "bkn"),
    "dot": ("k", "k"),
    "linear": ("mk", "nk"),
    "matmul": ("mk", "kn"),
    "mm": ("mk", "kn"),
    "mv": ("mk", "k"),
    "outer": ("m", "k"),
}
_USUAL_OVERLOADS = {"where": "self"}
_WITHOUT_CPU_KERNEL = ("_fused_rms_norm_backward",)
_MASKS = ("condition", "mask")
_PARAMETERS, _STATISTICS = ("weight", "bias"), ("mean", "rstd")
"""A norm has these for each element of a row, and for each row."""
_SCALARS = (0.75, 2.5, 3.0)


class FunctionModule(torch.nn.Module):
    """A module that calls a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)

    def __deepcopy__(self, memo: object) -> "FunctionModule":
        return self


class AtenProblem:
    def __init__(self, name: str, options: Options) -> None:
        self.entry, _, overload = name.partition(".")
        self._general, self._backend = options.general, options.backend
        # A back end's module is called through the library, which takes the optional arguments too.
        also = ("dim", *_PARAMETERS) if self._backend else ()
        overloads = _overloads(self.entry, overload or _USUAL_OVERLOADS.get(name, ""), also)
        if not overloads:
            hint = did_you_mean(self.entry, aten_names())
            raise UsageError(f"{name} is neither a file nor an ATen operator{hint}")
        for self._operator, self._parameters in overloads:
            for self._dtype in (torch.float32, torch.int32, torch.bool):
                if self.works(self._dtype):
                    self.full = self._setup(_FULL_PRODUCT if self.entry in _PRODUCTS else _FULL)
                    return
        raise UsageError(
            f"the judge cannot make inputs for {name} from its schema: write it as a KernelBench"
            " file, with Model, get_inputs and get_init_inputs"
        )

    def cases(self, kept: Kept = ()) -> list[Case]:
        first = Case(name="positive values", setup=self._setup(_USUAL), values="own")
        optional = Rejects.ALWAYS if self._general else Rejects.NEVER

        def varied(name: str, setup: Setup, **changes: Any) -> Case:
            return Case(name=name, setup=setup, usual=setup.sizes == first.setup.sizes, **changes)

        cases = [
            first,
            *first.with_other_values(),
            *varied("", first.setup).in_other_layouts(),
            *(
                varied(name, self._setup(it))
                for name, it in _SHAPES.items()
                if it or not self._is_norm
            ),
            varied("an empty input", self._setup((0, 256)), rule="guards-empty"),
        ]
        if self._dtype is not torch.float32:
            return [*cases, varied("int64", self._setup(_USUAL, torch.int64))]
        halves, wider = (torch.float16, torch.bfloat16), (torch.float64, torch.int32)
        for dtype in filter(self._is_supported, (*halves, *wider)):
            rejects = Rejects.ALWAYS if dtype in halves else optional
            name = str(dtype).removeprefix("torch.")
            cases.append(varied(name, self._setup(_USUAL, dtype), rejects=rejects))
        special = first.variant("zeros, infinities and NaN", values="special", rejects=optional)
        return [*cases, special]

    @property
    def reference_source(self) -> str:
        """An expression for the reference, in a module that imports `torch`."""
        if self.entry in _WITHOUT_CPU_KERNEL:
            return f"torch._decomp.decomposition_table[torch.ops.aten.{self.entry}.default]"
        return f"torch.ops.aten.{self.entry}"

    def shrunk(self, setup: Setup) -> dict[str, list[int]]:
        return {}

    def small(self, kept: Kept = ()) -> None:
        return None

    def nearer_sizes(self, kept: Kept = ()) -> dict[str, tuple[Kept, Setup]]:
        return {}

    def is_real_size(self, number: float) -> bool:
        return False

    def arguments(self, setup: Setup) -> list[Any]:
        return []

    def reference(self, setup: Setup) -> Callable[..., torch.nn.Module]:
        return lambda: FunctionModule(self._operator)

    def inputs(self, setup: Setup) -> list[Any]:
        shape, dtype = cast("tuple[Shape, torch.dtype]", setup.sizes)
        shapes, scalars = iter(self._shapes(shape)), iter(_SCALARS)
        made: list[Any] = []
        for name, kind in self._parameters:
            if self._is_norm and name in _PARAMETERS + _STATISTICS:
                made.append(_tensor(shape[-1:] if name in _PARAMETERS else (*shape[:-1], 1), dtype))
            elif kind == "Tensor":
                made.append(_tensor(next(shapes), torch.bool if name in _MASKS else dtype))
            elif kind in ("number", "float", "Optional[number]"):
                made.append(next(scalars) if dtype.is_floating_point else int(next(scalars)) + 1)
            elif name == "dim":
                made.append([-1] if "List" in kind else -1)
            elif name == "normalized_shape":
                made.append(list(shape[-1:]))
            elif name == "input_dtype":
                made.append(dtype)
            elif name == "output_mask":
                made.append([True] * (1 + sum(it in _PARAMETERS for it, _ in self._parameters)))
            else:
                made.append({"bool": False, "n": 2, "p": 2}[name if kind == "int" else kind])
        return made

    @property
    def _is_norm(self) -> bool:
        return any(name == "normalized_shape" for name, _ in self._parameters)

    def _is_supported(self, dtype: torch.dtype) -> bool:
        from tilewright.ops import backends

        if self.entry in _WITHOUT_CPU_KERNEL and not dtype.is_floating_point:
            return False  # Its decomposition takes integers, but its kernel does not.
        return self._backend is None or dtype in backends.named(self._backend).dtypes

    def _shapes(self, shape: Shape) -> list[Shape]:
        if self.entry not in _PRODUCTS:
            return [shape] * len(self._parameters)
        m, k = (1, 1, *shape)[-2:]
        sizes = {"b": 3, "m": m, "k": k, "n": m + (16 if m % 16 == 0 else 2)}
        return [tuple(sizes[axis] for axis in axes) for axes in _PRODUCTS[self.entry]]

    def _setup(self, shape: Shape, dtype: torch.dtype | None = None) -> Setup:
        return Setup(sizes=(shape, dtype or self._dtype), seed=0)

    def works(self, dtype: torch.dtype) -> bool:
        try:
            inputs = self.inputs(self._setup((4, 8), dtype))
            self._operator(*inputs)
        except Exception:
            return False
        return any(isinstance(each, torch.Tensor) for each in inputs)


def _overloads(name: str, only: str, also: tuple[str, ...]) -> list[Overload]:
    """List the overloads without an `out`: fewest arguments first, then fewest non-tensors.

    Arguments that are `also` wanted are given if they follow the required ones, and come first.
    """
    found: list[Overload] = []
    for each, overload in aten_overloads(name).items():
        arguments = schema(overload).arguments
        required = [it for it in arguments if not it.has_default_value()]
        if only in ("", each) and not any(it.kwarg_only for it in required):
            # `clamp` has defaults for both bounds, but needs at least one.
            wanted = (it for it in arguments[len(required) :] if not it.kwarg_only)
            optional = itertools.takewhile(lambda it: it.name in ("min", "max", *also), wanted)
            parameters = [(it.name, str(it.type)) for it in (*required, *optional)]
            found.append((_with_cpu_kernel(overload), parameters))

    def order(overload: Overload) -> tuple[bool, int, int]:
        names, kinds = [it[0] for it in overload[1]], [it[1] for it in overload[1]]
        return set(also).isdisjoint(names), len(names), sum(kind != "Tensor" for kind in kinds)

    return sorted(found, key=order)


def _with_cpu_kernel(overload: Any) -> Callable[..., Any]:
    """Return the overload, or its decomposition if only a GPU can run it."""
    is_cuda_only = overload.overloadpacket.__name__ in _WITHOUT_CPU_KERNEL
    return (is_cuda_only and decomposition_of(overload)) or overload


def _tensor(shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    if dtype is torch.bool:
        return torch.randint(2, shape).bool()
    if dtype.is_floating_point:
        return torch.rand(shape).to(dtype)
    return torch.randint(1, 16, shape, dtype=dtype) * (torch.randint(2, shape, dtype=dtype) * 2 - 1)
