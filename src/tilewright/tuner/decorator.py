"""`tilewright.autotune`, and the kernel that it makes."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
import triton

from tilewright import host
from tilewright.compat import arguments, jit
from tilewright.errors import UsageError
from tilewright.support import frames
from tilewright.targets import Target, real_target
from tilewright.tuner import context, space
from tilewright.tuner.call_site import CallSite
from tilewright.tuner.constraints import Constraint
from tilewright.tuner.job import TuningJob
from tilewright.tuner.request import TuningRequest, named_constraints
from tilewright.tuner.space import Config, checked_axes
from tilewright.tuner.tuning import Tuning

frames.mark_as_wrapper(__name__)


def autotune(
    configs: Iterable[Config] | None = None,
    key: Sequence[str] = (),
    prune_configs_by: dict[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
    *,
    space: Mapping[str, Iterable[Any]] | None = None,
    constraints: Constraint | Iterable[Constraint] | Mapping[str, Constraint] = (),
    reference: Callable[[dict[str, Any]], Any] | None = None,
    measure: Callable[[Config], float] | None = None,
    budget: int = 24,
) -> Callable[[Any], "TunedKernel"]:
    """Choose a kernel's config for each `key`, from at most `budget` measurements.

    The positional parameters are those of `triton.autotune`. With neither `configs` nor `space`,
    the tile sizes are read from the kernel. `space` maps constants and options such as `num_warps`
    to their values, and multiplies `configs` if both are given.

    Each of `constraints` takes the call's arguments and a config's settings in one dict, and
    returns whether the config may be used. `reference` takes the arguments, and returns the
    outputs that a config must give, by name. `measure` takes a `triton.Config` and returns its
    seconds, in place of running and timing it.
    """
    if callable(configs):
        raise TypeError("autotune makes a decorator, so it needs calling: @autotune(key=[...])")
    if isinstance(key, str):
        raise TypeError(f"key must be a list of argument names, such as [{key!r}]")
    request = TuningRequest(
        configs=list(configs or ()),
        axes=checked_axes({} if space is None else space),
        constraints=named_constraints(constraints),
        reference=reference,
        measure=measure,
        budget=budget,
    )

    def decorator(kernel: Any) -> TunedKernel:
        if not hasattr(kernel, "arg_names"):
            raise TypeError(f"autotune goes above triton.jit, but it was given {kernel!r}")
        return TunedKernel(
            request,
            *(kernel, kernel.arg_names, request.configs, key, reset_to_zero, restore_value),
            pre_hook=pre_hook,
            post_hook=post_hook,
            prune_configs_by=prune_configs_by,
            warmup=warmup,
            rep=rep,
            use_cuda_graph=use_cuda_graph,
            do_bench=do_bench,
            cache_results=cache_results,
        )

    return decorator


class TunedKernel(jit.Autotuner):  # type: ignore[misc]
    """A kernel under `autotune`. It has the attributes of Triton's, such as `best_config`."""

    def __init__(self, request: TuningRequest, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._request = request
        self._latest: Tuning | None = None
        self._chosen: dict[Hashable, tuple[Config | None, dict[str, Any]]] = {}
        self._emulation = host.emulation()
        self._key_positions = [
            (name, self.arg_names.index(name)) for name in self.keys if name in self.arg_names
        ]

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if self._emulation is not host.emulation():  # A choice holds for one GPU.
            self._emulation = host.emulation()
            self._chosen.clear()
        count = len(args)
        key = (
            getattr(kwargs["grid"], "__code__", None),  # Another grid may read other constants.
            *[args[at] if at < count else kwargs.get(name) for name, at in self._key_positions],
            *[getattr(value, "dtype", None) for value in (*args, *kwargs.values())],
        )
        if (chosen := self._chosen.get(key)) is None:
            config = self._choose(*args, **kwargs)
            chosen = self._chosen[key] = config, config.all_kwargs() if config else {}
        config, settings = chosen
        if config is None:
            return super().run(*args, **kwargs)
        self.best_config = config
        if config.pre_hook is not None:
            config.pre_hook({**arguments.by_name(self, args, kwargs), **settings})
        return self.fn.run(*args, **kwargs, **settings)

    def warmup(self, *args: Any, grid: Any, **kwargs: Any) -> list[Any]:
        """Compile the configs that were listed, or those chosen so far if none were."""
        if self.configs[0].kwargs:
            return list(super().warmup(*args, grid=grid, **kwargs))
        chosen = dict.fromkeys(self.cache.values())
        return [self.fn.warmup(*args, grid=grid, **kwargs, **each.all_kwargs()) for each in chosen]

    def export(self) -> list[Config]:
        """Return the configs that were chosen so far, for `triton.autotune` to take."""
        return list({space.label(config): config for config in self.cache.values()}.values())

    def why(self, config: Config | None = None, /, **settings: Any) -> str:
        """Say what became of a config in the latest tuning, or of all that have these settings."""
        if self._latest is None:
            raise UsageError(f"{self.base_fn.__name__} has not been tuned yet")
        with context.current().busy():
            return self._latest.explain({**(config.all_kwargs() if config else {}), **settings})

    def _choose(self, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Config | None:
        """Return the config for a new key, or None to leave the search to Triton's autotuner."""
        function, request, config = jit.jit_function(self.fn), self._request, None
        if function is not None and not function.is_gluon():
            site = CallSite(self.fn, args, kwargs, grid)
            if len(args) > len(self.arg_names) or site.positional.keys() & kwargs.keys():
                function.signature.bind(*args, **kwargs)  # This raises Python's own TypeError.
            is_single = len(request.configs) == 1 and not request.axes
            config = request.configs[0] if is_single else self._tune(site)
        if config is None:
            self.configs = space.product(request.configs or [triton.Config({})], request.axes)
            return None
        values = (site.given[name] for name in self.keys if name in site.given)
        dtypes = (str(each.dtype) for each in site.given.values() if hasattr(each, "dtype"))
        self.cache[(*values, *dtypes)] = config  # This is the key that Triton would use.
        return config

    def _tune(self, site: CallSite) -> Config | None:
        try:
            target = host.emulated_target() or _current_gpu()
        except UsageError as error:
            warnings.warn(f"Triton's own autotuner is used: {error}", stacklevel=1)
            return None
        if not self.user_defined_pre_hook:
            self.pre_hook({**site.defaults, **site.given}, reset_only=True)
        tuning = self._latest = TuningJob(self, self._request, site, target).run()
        assert tuning.winner is not None
        config = tuning.configs[tuning.winner]
        if self.user_defined_pre_hook:
            self.pre_hook({**site.given, **config.all_kwargs()}, reset_only=True)
        self.bench_time = tuning.seconds
        self.configs_timings = {
            tuning.configs[at]: [1e3 * seconds] * 3 for at, seconds in tuning.timings.items()
        }
        if context.current().shortlist:
            context.current().tunings.append(tuning)
        if triton.knobs.autotuning.print:
            print(f"{tuning.title}: {tuning.summary}; best config selected: {config}")
        return config


def _current_gpu() -> Target:
    gpu, device = jit.current_gpu(), torch.cuda.get_device_properties(torch.cuda.current_device())
    architecture = f"sm_{gpu.arch}" if gpu.backend == "cuda" else gpu.arch
    return real_target(architecture, device.name, device.multi_processor_count)
