"""`tilewright.autotune`, and the kernel that it makes."""

import copy
import inspect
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
from tilewright.tuner import context, launching, space, timers
from tilewright.tuner.call_site import Call, CallSite
from tilewright.tuner.choice import Choice
from tilewright.tuner.constraints import Constraint
from tilewright.tuner.job import TuningJob
from tilewright.tuner.request import DEFAULT_BUDGET, TuningRequest, named_constraints
from tilewright.tuner.space import Config, checked_axes
from tilewright.tuner.tuning import Tuning
from tilewright.tuner.vetting import Vetting, common_reasons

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
    budget: int = DEFAULT_BUDGET,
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
        self.request = request
        self._latest: Tuning | None = None
        self._chosen: dict[Hashable, Choice] = {}
        self._earlier: dict[Hashable, list[Config]] = {}
        """Each key's choices. It has several if a constraint looks at more than the key."""
        self._emulation = host.emulation()
        self._key_positions = [
            (name, self.arg_names.index(name)) for name in self.keys if name in self.arg_names
        ]

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if self._emulation is not host.emulation():  # A choice holds for one GPU.
            self._emulation = host.emulation()
            self._chosen.clear()
            self._earlier.clear()
        count = len(args)
        key = (
            getattr(kwargs["grid"], "__code__", None),  # Another grid may read other constants.
            *[args[at] if at < count else kwargs.get(name) for name, at in self._key_positions],
            *[getattr(value, "dtype", None) for value in (*args, *kwargs.values())],
        )
        if (chosen := self._chosen.get(key)) is None or (
            chosen.watched and not chosen.holds_for(arguments.by_name(self, args, kwargs))
        ):
            return self._first_run(key, args, kwargs)
        return self._launch(chosen, args, kwargs)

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

    def _launch(self, chosen: Choice, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        config = self.best_config = chosen.config
        if config.pre_hook is not None:
            config.pre_hook({**arguments.by_name(self, args, kwargs), **chosen.settings})
        return self.fn.run(*args, **kwargs, **chosen.settings)

    def _first_run(self, key: Hashable, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Launch with a new key, or with new values of arguments that a constraint looks at."""
        call, request = self._call(args, kwargs), self.request
        earlier = self._earlier.setdefault(key, [])
        config = next((each for each in earlier if request.allows(call, each)[0]), None)
        if config is None and len(request.configs) == 1 and not request.axes:
            vetting = Vetting(self, request, call)
            (config,) = vetting.right(vetting.allowed(request.configs))
        if config is None and isinstance(call, CallSite) and (target := current_target()):
            config = self._tune(call, target)
        if config is not None:
            return self._launch(self._remember(key, call, config), args, kwargs)
        search = self._tritons_search(call)
        result = jit.Autotuner.run(search, *args, **kwargs)
        for name in vars(search).keys() & {"best_config", "configs_timings", "bench_time"}:
            setattr(self, name, getattr(search, name))
        self._remember(key, call, search.best_config)
        return result

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        named = {name: each for name, each in kwargs.items() if name not in ("grid", "warmup")}
        has_ir = jit.jit_function(self.fn) is not None
        call = (CallSite if has_ir else Call)(self.fn, args, named, kwargs["grid"])
        if len(args) > len(self.arg_names) or call.positional.keys() & named.keys():
            inspect.signature(self.base_fn).bind(*args, **named)  # It raises Python's TypeError.
        return call

    def _remember(self, key: Hashable, call: Call, config: Config) -> Choice:
        if not any(each is config for each in self._earlier[key]):
            self._earlier[key].append(config)
        values = (call.given[name] for name in self.keys if name in call.given)
        dtypes = (str(each.dtype) for each in call.given.values() if hasattr(each, "dtype"))
        self.cache[(*values, *dtypes)] = config  # This is the key that Triton would use.
        watched = self.request.allows(call, config)[1] - set(self.keys)
        chosen = self._chosen[key] = Choice(config, watched, call.given)
        return chosen

    def _tritons_search(self, call: Call) -> Any:
        """Return a copy of this autotuner that has only the configs which the user's rules pass."""
        request, vetting = self.request, Vetting(self, self.request, call)
        configs = space.product(request.configs or [triton.Config({})], request.axes)
        configs = vetting.right(launching.pruned(self, call, vetting.allowed(configs)))
        if request.measure:
            tried = [timers.measured(request.measure, config) for config in configs]
            if not (times := {at: each.seconds for at, each in enumerate(tried) if each.seconds}):
                reasons = common_reasons(str(each.detail) for each in tried)
                raise UsageError(f"no config of {self.base_fn.__name__} works: {reasons}")
            configs = [configs[min(times, key=times.__getitem__)]]
        search = copy.copy(self)
        search.configs, search.cache = configs, {}
        search.early_config_prune = search.perf_model = None
        return search

    def _tune(self, site: CallSite, target: Target) -> Config:
        if not self.user_defined_pre_hook:
            self.pre_hook(site.named, reset_only=True)
        tuning = self._latest = TuningJob(self, self.request, site, target).run()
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


def current_target() -> Target | None:
    """Return the GPU, or None with a warning if it is not one that we know."""
    if emulated := host.emulated_target():
        return emulated
    gpu, device = jit.current_gpu(), torch.cuda.get_device_properties(torch.cuda.current_device())
    architecture = f"sm_{gpu.arch}" if gpu.backend == "cuda" else gpu.arch
    try:
        return real_target(architecture, device.name, device.multi_processor_count)
    except UsageError as error:
        warnings.warn(f"Triton's own autotuner is used: {error}", stacklevel=1)
        return None
