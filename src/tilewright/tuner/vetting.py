"""Applies `constraints` and `reference` to configs that no search of ours is going to try.

That is a kernel's only config, a stored winner, and the configs that go to Triton's own search.
This needs no target and no IR, so it also serves `TRITON_INTERPRET`.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch

from tilewright import host
from tilewright.compat.tensors import unwatched
from tilewright.errors import UsageError
from tilewright.support import frames
from tilewright.tuner import constraints, harness, launching, space
from tilewright.tuner.call_site import Call, CallSite
from tilewright.tuner.harness import ArgumentUse, BenchmarkHarness
from tilewright.tuner.request import TuningRequest
from tilewright.tuner.sampling import Sampler
from tilewright.tuner.space import Config

frames.mark_as_wrapper(__name__)

_TF32_EPSILON = 2**-10


def argument_use(autotuner: Any, request: TuningRequest, sampler: Sampler) -> ArgumentUse:
    """Read from the sampled configs' IR what they do to their tensors."""
    names, samples = sampler.site.tensors.keys(), sampler.samples
    reads = set(autotuner.restore_value) & names
    writes = set(reads)
    for launch in (each.launch for each in samples):
        reads.update(each.name for each in launch.tensors if each.storage in launch.may_read)
        writes.update(tensor.name for tensor in launch.outputs)
    use = ArgumentUse(
        writes=sorted(writes),
        reads=sorted(reads),
        zeroed=sorted(set(autotuner.reset_to_zero) & names),
        epsilon=max(each.work.epsilon for each in samples),
        expected=None,
    )
    if request.reference is None:
        return use
    answer = request.reference(dict(sampler.site.given))
    return replace(use, expected=expected_outputs(answer, sampler.site, use.writes))


def expected_outputs(answer: object, call: Call, writes: Sequence[str]) -> dict[str, torch.Tensor]:
    """Return a copy of the reference's answer, by the name of each output."""
    tensors = call.tensors
    if isinstance(answer, torch.Tensor) and len(writes) == 1:
        answer = {writes[0]: answer}
    written = ", ".join(writes) or "none"
    if not isinstance(answer, Mapping):
        raise UsageError(
            f"reference must return a dict of tensors by argument name (the kernel writes "
            f"{written}), but it returned a {type(answer).__name__}"
        )
    for name, value in answer.items():
        if name not in writes:
            raise UsageError(f"reference returned {name!r}, but the kernel writes {written}")
        if not isinstance(value, torch.Tensor) or value.shape != tensors[name].shape:
            found = tuple(value.shape) if hasattr(value, "shape") else type(value).__name__
            raise UsageError(
                f"reference must give `{name}` a tensor of shape {tuple(tensors[name].shape)}, "
                f"not {found}"
            )
    return {name: value.detach().clone() for name, value in answer.items()}


def common_reasons(reasons: Iterable[str]) -> str:
    return "; ".join(f"{why} ({count})" for why, count in Counter(reasons).most_common(3))


class Vetting:
    """The user's rules for one call. Each method raises `UsageError` if no config is left."""

    def __init__(self, autotuner: Any, request: TuningRequest, call: Call) -> None:
        self._autotuner, self._request, self._call = autotuner, request, call
        self._name = autotuner.base_fn.__name__
        self._trials = launching.Trials(autotuner, call)

    def allowed(self, configs: Sequence[Config]) -> list[Config]:
        """Return the configs that the constraints allow."""
        excluded = dict(constraints.of_user(configs, self._call.named, self._request.constraints))
        if len(excluded) == len(configs):
            reasons = common_reasons(excluded.values())
            raise UsageError(f"{self._name} has no config left: {reasons}")
        return [config for at, config in enumerate(configs) if at not in excluded]

    def right(self, configs: Sequence[Config]) -> list[Config]:
        """Return the configs that give the reference's outputs."""
        faults = self.faults(configs)
        if len(faults) == len(configs):
            raise UsageError(f"no config of {self._name} works: {common_reasons(faults.values())}")
        return [config for at, config in enumerate(configs) if at not in faults]

    def faults(self, configs: Sequence[Config]) -> dict[int, str]:
        """Run configs and undo their writes. Say what is wrong with each that fails."""
        if (reference := self._request.reference) is None:
            return {}
        if isinstance(self._call, CallSite):
            sampler = Sampler(self._call)
            sampler.first(configs)
            for config in configs:
                sampler(config)
            return self._compare(configs, argument_use(self._autotuner, self._request, sampler))
        if host.emulation():  # The launch is listed as unchecked, since nothing here can run it.
            return {}
        use = self._use_without_ir(reference(dict(self._call.given)), configs)
        if len(faults := self._compare(configs, use)) < len(configs):
            return faults
        # Outputs that held the right values were spoiled first, but the kernel may read them.
        return self._compare(configs, replace(use, reads=use.writes))

    def _compare(self, configs: Sequence[Config], use: ArgumentUse) -> dict[int, str]:
        faults: dict[int, str] = {}
        errors: list[Exception] = []
        with closing(BenchmarkHarness(self._call.tensors, use)) as bench:
            for at, config in enumerate(configs):
                try:
                    trial = bench.trial(space.label(config), self._trials.of(config), {}, None)
                except Exception as error:
                    if harness.is_device_broken():
                        raise
                    errors.append(error)
                    faults[at] = f"failed: {harness.first_line(error)}"
                else:
                    faults |= {at: f"wrong: {trial.detail}"} if trial.status == "wrong" else {}
        if len(errors) == len(configs):
            raise errors[0]
        if len(faults) == len(configs) and not self._trials.has_run:
            self._trials.warn_not_compared()
            return {}
        return faults

    def _use_without_ir(self, answer: object, configs: Sequence[Config]) -> ArgumentUse:
        """Take it that any tensor may be written, and that a `dot` may round to TF32."""
        tensors = self._call.tensors
        floats = (each.dtype for each in tensors.values() if each.is_floating_point())
        use = ArgumentUse(
            writes=sorted(tensors),
            reads=sorted(set(self._autotuner.restore_value) & tensors.keys()),
            zeroed=sorted(set(self._autotuner.reset_to_zero) & tensors.keys()),
            epsilon=max([_TF32_EPSILON, *(torch.finfo(each).eps for each in floats)]),
            expected={},
        )
        outputs = use.writes
        if isinstance(answer, torch.Tensor):
            outputs = [name for name in outputs if tensors[name].shape == answer.shape] or outputs
            if len(outputs) > 1:
                outputs = self._written(outputs, configs, use, answer)
        return replace(use, expected=expected_outputs(answer, self._call, outputs))

    def _written(
        self,
        names: Sequence[str],
        configs: Sequence[Config],
        use: ArgumentUse,
        answer: torch.Tensor,
    ) -> Sequence[str]:
        """Find by running which tensors a kernel changes, or else which hold the answer already."""
        tensors = self._call.tensors
        with closing(BenchmarkHarness(tensors, use)) as bench:
            for config in configs:
                try:
                    self._trials.of(config)()
                except Exception:  # Comparing meets this error again, and reports it.
                    continue
                if changed := [name for name in names if bench.has_changed(tensors[name])]:
                    return changed
        with unwatched():
            alike = (name for name in names if tensors[name].shape == answer.shape)
            right = [n for n in alike if not harness.difference(n, tensors[n], answer, use.epsilon)]
        return right or names
