"""Records a call's operators and launches without running them, and replays parts of them."""

import contextlib
import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tilewright import execute
from tilewright.compat import modes
from tilewright.compat.schemas import flop_registry
from tilewright.compat.tensors import pytree, tensors_in, unwatched
from tilewright.finding import Finding
from tilewright.host.device import torch_storage
from tilewright.judge.lazy import ranges
from tilewright.judge.lazy.axes import is_elementwise
from tilewright.judge.lazy.large import rewritten
from tilewright.judge.lazy.launches import LaunchStep
from tilewright.judge.lazy.memory import PERIOD, Given, Region, Virtual
from tilewright.judge.lazy.operators import OperatorStep
from tilewright.judge.lazy.replays import Replays
from tilewright.judge.lazy.steps import Budget, Draw, OutOfReach, Repeating, Step, Way
from tilewright.launch import Launch, Storage
from tilewright.support import frames

TO_HOST = frozenset({"numpy", "tolist", "__array__", "__dlpack__"})
"""The methods that read a tensor's memory with no operator."""
_UNDECLARED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
_READ_SECONDS = 2.0
_LEAST_UNFOLDED, _UNLIMITED = 2**23, 2**40
_AS_WRITTEN = Way()

frames.mark_as_wrapper(__name__)


class Recording(modes.DispatchMode):
    """While it is `active`, tensors get no values. `values` computes some of them afterwards.

    `draws` has the size of each tensor from the default generator. Two recordings that make the
    same draws from the same seed get the same numbers, though not those that PyTorch would give.
    If the code reads a value that is out of reach it gets a stand-in, and `guessed` says why.
    """

    def __init__(self, max_elements: int) -> None:
        super().__init__()
        self._max_elements = max_elements
        self._regions: dict[int, Region] = {}
        self._repeating: set[Region] = set()
        self.steps: list[Step] = []
        self._replays = Replays(self.steps)
        self.draws: list[int] = []
        self.findings: list[Finding] = []
        self.guessed: str | None = None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with _HostReads(self), self:
            yield

    def launch(self, launch: Launch, options: execute.Options) -> None:
        prepare = partial(self._prepare, len(self.steps))
        with _aside():
            self._add(LaunchStep(launch, options, self._region_at, prepare, self.findings))

    @contextlib.contextmanager
    def computed(self, storages: Collection[Storage], budget: Budget) -> Iterator[None]:
        """For the time of the block, some storages hold what they do after the steps so far."""
        with _aside():
            try:
                regions = [self._region_at(each) for each in storages if each.size_bytes]
                self._prepare(len(self.steps), regions, budget)
                yield
            finally:
                self._replays.reset()

    def values(
        self,
        tensors: Sequence[Tensor],
        places: Sequence[NDArray[np.int64]],
        budget: Budget,
        way: Way = _AS_WRITTEN,
    ) -> list[Tensor]:
        """Compute some elements of each tensor, by their places in row-major order.

        An element of a float tensor that nothing wrote has all bits set. Raises OutOfReach.
        """
        with _aside():
            views = list(map(self._own, tensors))
            pairs = list(zip(views, places, strict=True))
            wanted = [(self.region_of(x), ranges.of_elements(x, at)) for x, at in pairs if len(at)]
            try:
                self._replays.run(wanted, len(self.steps), budget, way)
                return [view.take(torch.from_numpy(at)) for view, at in pairs]
            finally:
                self._replays.reset()

    def is_end_touched(self, tensor: Tensor, first: int, budget: Budget, *, writes: bool) -> bool:
        """Whether a step from the `first` on reads a tensor's last element, or `writes` it."""
        with _aside():
            region = self.region_of(tensor)
            where = ranges.of_elements(self._own(tensor), np.array([tensor.numel() - 1]))
            steps = (x for x in self.steps[first:] if region in (x.writes if writes else x.reads))
            try:
                return any(step.touches(region, where, budget, writes=writes) for step in steps)
            finally:
                self._replays.reset()

    @property
    def has_windows(self) -> bool:
        return any(isinstance(step, OperatorStep) and step.axes.windows for step in self.steps)

    def region_of(self, tensor: Tensor) -> Region:
        with unwatched():
            return self._adopted(tensor.untyped_storage())

    def changed(self, tensors: Sequence[Tensor], first: int) -> list[int]:
        """List the positions of the tensors that the steps from number `first` on write."""
        written = {region for step in self.steps[first:] for region in step.writes}
        return [at for at, it in enumerate(tensors) if it.numel() and self.region_of(it) in written]

    def read(self, tensors: Sequence[Tensor]) -> bool:
        """Put all the values of some tensors in their memory. Return whether that could be done."""
        try:
            self.replay(tensors, Budget.of(self._max_elements, _READ_SECONDS))
        except OutOfReach as error:
            self.guessed = f"the host reads values that are out of reach: {error}"
            return False
        return True

    def replay(self, tensors: Sequence[Tensor], budget: Budget) -> None:
        """As `read`, but it raises OutOfReach. The values last until the next replay."""
        with _aside():
            wanted = [(self.region_of(it), ranges.of_view(it)) for it in tensors if it.numel()]
            self._replays.run(wanted, len(self.steps), budget, _AS_WRITTEN)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with unwatched():
            if modes.is_composite(op):  # Such as `reshape`, which may give a view or a copy.
                with modes.reentered(self):
                    return modes.decompose(op, args, kwargs)
            if modes.is_view(op) or op.overloadpacket.__name__ in _UNDECLARED_VIEWS:
                return op(*args, **kwargs)
            if other := rewritten(op, modes.by_name(op, args, kwargs)):
                with modes.reentered(self):
                    return other(*args, **kwargs)
            operands = tensors_in((*args, *kwargs.values()))
            stand_ins = {id(each): _on_meta(each) for each in operands}
            meta_args, meta_kwargs = _mapped(lambda it: stand_ins[id(it)], (args, kwargs))
            meta_kwargs |= {"device": "meta"} if "device" in kwargs else {}
            try:
                result = op(*meta_args, **meta_kwargs)
            except (RuntimeError, NotImplementedError):
                return self._run_now(op, args, kwargs, operands)
            if any(stand_ins[id(each)].shape != each.shape for each in operands):
                self.guessed = f"`{op}` changes the size of its output"
            real = {id(stand_ins[id(each)]): each for each in operands}
            made = _mapped(lambda it: real[id(it)] if id(it) in real else self._new(it), result)
            count = flop_registry.get(op.overloadpacket)
            self._record(
                op, args, kwargs, made, count(*args, **kwargs, out_val=made) if count else 0
            )
            return made

    def _run_now(self, op: Any, args: Any, kwargs: Any, operands: list[Tensor]) -> Any:
        """An operator that meta tensors cannot run needs its operands' values, or will raise."""
        if self.read(operands) and not modes.schema(op).is_mutable:
            return op(*args, **kwargs)
        self.guessed = self.guessed or f"`{op}` cannot be put off"
        if any(each.numel() > self._max_elements for each in operands):
            raise OutOfReach(self.guessed)
        result = op(*args, **kwargs)
        return True if isinstance(result, bool) else result  # It is most likely being asserted.

    def _record(self, op: Any, args: Any, kwargs: Any, made: Any, flops: int) -> None:
        name, results = op.overloadpacket.__name__, tensors_in([made])
        if "empty" in name.split("_"):
            for tensor in results:
                if tensor.numel():
                    self.region_of(tensor).is_blank = tensor.is_floating_point()
            return
        own = {id(each): self._own(each) for each in tensors_in((*args, *kwargs.values(), made))}
        passed = modes.by_name(op, args, kwargs)
        passed, results = _mapped(lambda it: own[id(it)], (passed, results))
        if (source := passed.get("generator")) is not None:
            passed["generator"] = None
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        is_random &= passed.get("dropout_p", "attention" not in name) > 0
        seed = int(torch.randint(2**62, (), generator=source)) if is_random else 0
        if is_random and source is None:
            self.draws += [each.numel() for each in results]
        step: Step = OperatorStep(op, passed, results, self.region_of, flops, seed)
        region = self.region_of(results[0]) if len(results) == 1 and _is_whole(results[0]) else None
        if isinstance(region, Virtual) and is_random:
            step = _as_draw(op, passed, results[0], region, seed) or step
        elif isinstance(region, Virtual) and self._repeats(op, step, passed, results[0]):
            firsts = {id(x): _first_period(x) for x in own.values()}
            passed, results = _mapped(lambda it: firsts[id(it)], (passed, results))
            first = OperatorStep(op, passed, results, self.region_of, 0, 0)
            step = Repeating(region, step, first, results[0].nbytes)
        self._add(step)

    def _repeats(self, op: Any, step: Step, passed: dict[str, Any], result: Tensor) -> bool:
        """Whether an operator works element by element on scalars and on tensors that repeat."""
        large = [each for each in tensors_in(passed.values()) if each.numel() > 1]
        read = {self.region_of(each) for each in large}.intersection(step.reads)
        layout = result.shape, result.stride()
        return (
            is_elementwise(op)
            and bool(read)
            and read <= self._repeating - {*step.writes}
            and all(_is_whole(each) and (each.shape, each.stride()) == layout for each in large)
        )

    def _add(self, step: Step) -> None:
        self.steps.append(step)
        self._repeating.difference_update(step.writes)
        if isinstance(step, Repeating) or (isinstance(step, Draw) and step.repeats):
            self._repeating.add(step.region)

    def _new(self, like: Tensor) -> Tensor:
        if not (size := like.untyped_storage().nbytes()):
            return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="cpu")
        region = Virtual(size)
        self._regions[region.address] = region
        return region.tensor(like.shape, like.stride(), like.dtype)

    def _own(self, tensor: Tensor) -> Tensor:
        """Steps hold none of the caller's storages, which would fill the emulated GPU."""
        return self.region_of(tensor).view(tensor) if tensor.numel() else tensor.detach()

    def _adopted(self, storage: torch.UntypedStorage) -> Region:
        if (address := storage.data_ptr()) not in self._regions:
            self._regions[address] = Given(storage)
        return self._regions[address]

    def _region_at(self, storage: Storage) -> Region:
        if storage.address in self._regions:
            return self._regions[storage.address]
        found = torch_storage(storage)
        assert found is not None
        return self._adopted(found)

    def _prepare(self, before: int, regions: Collection[Region], budget: Budget) -> None:
        self._replays.run([(each, each.whole) for each in regions], before, budget, _AS_WRITTEN)


class ConvolvingInPieces(modes.DispatchMode):
    """In float64, PyTorch unfolds a convolution's whole input, which takes gigabytes."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_convolution = op is torch.ops.aten.convolution.default and args[0].is_cpu
        if not is_convolution or args[0].numel() * args[1][0, 0].numel() < _LEAST_UNFOLDED:
            return op(*args, **kwargs or {})
        with (recording := Recording(_UNLIMITED)):
            result = op(*args)
        recording.replay([result], Budget.of(_UNLIMITED, math.inf))
        return result


class _HostReads(TorchFunctionMode):
    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) == "tolist":
            self._recording.read(args[:1])
        elif name in TO_HOST:
            self._recording.guessed = "the host takes a tensor's memory"
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _aside() -> Iterator[None]:
    with unwatched(), modes.without_dispatch_modes(), torch.inference_mode():
        yield


def _as_draw(
    op: Any, passed: dict[str, Any], result: Tensor, region: Virtual, seed: int
) -> Draw | None:
    """A random operator is a draw if it takes no values from a tensor."""
    name, operands, dtype = op.overloadpacket.__name__, tensors_in(passed.values()), result.dtype
    overwrites = name.endswith(("_", "_like")) and "dropout" not in name and len(operands) == 1
    if not (overwrites or (not operands and "size" in passed)):
        return None
    rest = {key: value for key, value in passed.items() if key not in ("self", "size")}

    def make(count: int) -> Tensor:
        shape = {"self": torch.empty(count, dtype=dtype)} if overwrites else {"size": [count]}
        return op(**shape, **rest).to(dtype)  # type: ignore[no-any-return]

    return Draw(region, result.numel(), make, seed)


def _first_period(tensor: Tensor) -> Tensor:
    return tensor.as_strided((PERIOD,), (1,)) if tensor.numel() > 1 else tensor.view(())


def _is_whole(tensor: Tensor) -> bool:
    return 0 < tensor.nbytes == tensor.untyped_storage().nbytes() and 0 not in tensor.stride()


def _mapped(function: Any, tree: Any) -> Any:
    return pytree.tree_map_only(Tensor, function, tree)


def _on_meta(like: Tensor) -> Tensor:
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta")
