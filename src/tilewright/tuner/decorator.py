"""`tilewright.autotune`, and the kernel that it makes."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import triton

from tilewright.errors import UsageError
from tilewright.tuner import runtime, session, space
from tilewright.tuner.call_site import Site
from tilewright.tuner.constraints import Constraint
from tilewright.tuner.job import Job
from tilewright.tuner.request import Request, named_constraints
from tilewright.tuner.runtime import Shell
from tilewright.tuner.space import Config, checked_axes
from tilewright.tuner.tuning import Tuning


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
) -> Callable[[Any], "Tuned"]:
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
    request = Request(
        configs=list(configs or ()),
        axes=checked_axes({} if space is None else space),
        constraints=named_constraints(constraints),
        reference=reference,
        measure=measure,
        budget=budget,
    )

    def decorator(kernel: Any) -> Tuned:
        if not hasattr(kernel, "arg_names"):
            raise TypeError(f"autotune goes above triton.jit, but it was given {kernel!r}")
        return Tuned(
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


class Tuned(Shell):
    """A kernel under `autotune`. It has the attributes of Triton's, such as `best_config`."""

    def __init__(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._request = request
        self._latest: Tuning | None = None

    def export(self) -> list[Config]:
        """Return the configs that were chosen so far, for `triton.autotune` to take."""
        return list({space.label(config): config for config in self.cache.values()}.values())

    def why(self, config: Config | None = None, /, **settings: Any) -> str:
        """Say what the latest tuning made of a config, or of all that have some settings."""
        if self._latest is None:
            raise UsageError(f"{self.base_fn.__name__} has not been tuned yet")
        return self._latest.explain({**(config.all_kwargs() if config else {}), **settings})

    def stock_configs(self) -> list[Config]:
        return space.product(self._request.configs or [triton.Config({})], self._request.axes)

    def choose(self, site: Site) -> Config | None:
        request = self._request
        if len(request.configs) == 1 and not request.axes:
            return request.configs[0]
        try:
            target = runtime.current_target()
        except UsageError as error:
            warnings.warn(f"Triton's own autotuner is used: {error}", stacklevel=1)
            return None
        if not self.user_defined_pre_hook:
            self.pre_hook({**site.defaults, **site.given}, reset_only=True)
        tuning = self._latest = Job(self, request, site, target).run()
        assert tuning.winner is not None
        config = tuning.configs[tuning.winner]
        if self.user_defined_pre_hook:
            self.pre_hook({**site.given, **config.all_kwargs()}, reset_only=True)
        self.bench_time = tuning.seconds
        self.configs_timings = {
            tuning.configs[at]: [1e3 * seconds] * 3 for at, seconds in tuning.timings.items()
        }
        if session.current().shortlist:
            session.current().tunings.append(tuning)
        if runtime.prints_tunings():
            print(f"{tuning.title}: {tuning.summary}; best config selected: {config}")
        return config
