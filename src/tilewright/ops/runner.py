"""Run a formula below autograd: plan a call once, and take a shortcut when it comes again."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright.ops import backends, kernels, operands, outputs, plan, relaunch, shortcuts
from tilewright.ops.backends import Backend
from tilewright.ops.formula import Formula, Parameters
from tilewright.ops.operands import Operands
from tilewright.ops.plan import Plan
from tilewright.ops.shortcuts import PLAIN_TENSORS, Shortcut

log = logging.getLogger("tilewright.ops")

Chooser = Callable[[Operands, Backend], Formula]

_MAX_SHAPES, _MAX_SHORTCUTS_PER_SHAPE = 1024, 16


class Runner:
    """`choose` gives the formula for a call, or refuses it.

    Its answer is kept for all calls with the same layouts, dtypes and constants, whose numbers
    have the same signs and fit the same dtypes.
    """

    def __init__(self, name: str, parameters: Parameters, choose: Chooser) -> None:
        self._name, self._parameters, self._choose = name, parameters, choose
        self._shortcuts: dict[object, list[tuple[Shortcut, str]]] = {}

    def run(self, args: tuple[Any, ...], outs: tuple[Any, ...] = ()) -> Any:
        """Return the result, or a tuple of several."""
        key = None
        for each in args:
            if type(each) in PLAIN_TENSORS and not each.is_nested:
                key = each.shape, len(outs)
                break
        for shortcut, label in self._shortcuts.get(key, ()):
            if (result := shortcut(*args, *outs)) is not None:
                if log.isEnabledFor(logging.DEBUG):
                    log.debug(label)
                return result
        return self._plan_and_run(args, outs, key)

    def plan(self, args: Sequence[Any], outs: Sequence[Any], backend: Backend) -> Plan:
        gathered = operands.gather(self._parameters, args, outs, backend)
        return plan.make(self._choose(gathered, backend), gathered, backend)

    def source(self, args: Sequence[Any], outs: Sequence[Any]) -> str:
        backend = backends.current()
        planned = self.plan(args, outs, backend)
        return "" if planned.is_empty else planned.tile(backend)[0].source()

    def _plan_and_run(self, args: Sequence[Any], outs: Sequence[Any], key: object) -> Any:
        backend = backends.current()
        planned = self.plan(args, outs, backend)
        label = f"TILEWRIGHT_{backend.name} {self._name}".upper()
        log.debug(label)
        repeatable = key is not None and shortcuts.is_possible(planned, args)
        results = _prepare_outputs(planned)
        if not planned.is_empty:
            launched = _launch(planned, results, backend)
            if repeatable:
                shortcut = shortcuts.make(planned, args, relaunch.again(launched))
                self._remember(key, shortcut, label)
        return results[0] if len(results) == 1 else tuple(results)

    def _remember(self, key: object, shortcut: Shortcut, label: str) -> None:
        if len(self._shortcuts) >= _MAX_SHAPES:
            self._shortcuts.clear()
        older = self._shortcuts.get(key, [])[: _MAX_SHORTCUTS_PER_SHAPE - 1]
        self._shortcuts[key] = [(shortcut, label), *older]


def _prepare_outputs(planned: Plan) -> list[torch.Tensor]:
    given, results = dict(enumerate(planned.operands.outs)), []
    for at, (view, dtype) in enumerate(zip(planned.views, planned.stored, strict=True)):
        if (out := given.get(at)) is None:
            out = torch.empty_strided(*view, dtype=dtype, device=planned.operands.device)
        elif out.dim() != len(view.shape) or out.shape != view.shape:
            outputs.resize(out, view)
        results.append(out)
    return results


def _launch(planned: Plan, results: Sequence[torch.Tensor], backend: Backend) -> relaunch.Launched:
    recipe, tiles = planned.tile(backend)
    # A check may compile the kernel for other vendors too, whose compilers lack these options.
    options = {} if relaunch.emulated_vendor() else dict(backend.compiler_options)
    options["num_warps"] = min(tiles.form.warps, backend.max_threads // backend.warp_size)
    device, kernel = planned.operands.device, kernels.kernel(recipe)
    arguments = (*planned.operands.values, *results, *tiles.integers)
    with relaunch.selected(device):
        compiled = kernel[(tiles.programs,)](*arguments, **options)
    return relaunch.Launched(kernel, options, compiled, device, tiles.programs, tiles.integers)
