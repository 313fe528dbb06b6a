"""Launches the kernels of a generated wrapper, which Inductor's `CachingAutotuner` holds.

Inductor still specializes each kernel and works out its grid. Only the compile, and the timing of
configs, are replaced.
"""

import copy
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import triton
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
from torch._inductor import async_compile
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

from tilewright.compat import jit
from tilewright.finding import Frame
from tilewright.host.inductor import origins
from tilewright.host.runtime import Specialization
from tilewright.host.session import emulation
from tilewright.launch import Launch
from tilewright.support import frames
from tilewright.support.patches import Patches


def _compile(source: Any, target: Any, options: dict[str, Any]) -> SimpleNamespace:
    """Stands for `triton.compile`, with what Inductor reads of a `CompiledKernel`."""
    backend = jit.make_backend(target)
    parsed = backend.parse_options({**options, **source.parse_options()})
    kernel = Specialization(source, backend, parsed, declared=True)
    unknown = dict.fromkeys(("function", "packed_metadata", "shared", "n_regs", "n_spills"))
    return SimpleNamespace(
        **unknown,
        src=source,
        hash=source.hash(),
        num_warps=parsed.num_warps,
        run=kernel.run,
        launch_metadata=kernel.launch_metadata,
        _init_handles=lambda: None,
    )


def _specialize(precompile: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
    with Patches() as patches:
        patches.set(triton, "compile", _compile)
        return precompile(tuner, *args, **kwargs)


def _make_launcher(make: Callable[..., Any], compiled: Any) -> Any:
    launcher = make(compiled)
    launcher.__globals__["__name__"] = triton_heuristics.__name__  # It is not the user's code.
    return launcher


def _prepare(make: Callable[..., None], tuner: Any, *args: Any, **kwargs: Any) -> None:
    make(tuner, *args, **kwargs)
    if tuner.custom_kernel:
        tuner.fn = _users_own(tuner.fn)
        return
    origins.inductors_own.add(tuner.fn.__name__)
    if not _is_timed(tuner):  # Inductor's other configs are not the user's to check.
        tuner.configs = tuner.configs[:1]
    if hasattr(tuner, "compile_by_disabling_pipelining") and _has_product(tuner):
        tuner.configs += _without_pipelining(tuner.configs[0])


def _has_product(tuner: Any) -> bool:
    return "tl.dot" in tuner.fn.src


def _is_timed(tuner: Any) -> bool:
    """Whether predicted times choose among the configs. A template's are chosen before this."""
    session = emulation()
    return bool(session and session.time_config) and not _has_product(tuner)


def _users_own(copied: Any) -> Any:
    """Inductor copies a user's kernel into a file of its own. The original has the right lines."""
    kernels = map(jit.jit_function, reversed(kernel_side_table.id_to_kernel.values()))
    same = (each for each in kernels if each and each.src.strip() == copied.src.strip())
    return next(same, copied)


def _without_pipelining(config: Any) -> list[Any]:
    """Return the config that Inductor falls back to, if a template needs too much shared memory."""
    if config.num_stages <= 1:
        return []
    plain = copy.deepcopy(config)
    plain.num_stages = 1
    plain.kwargs |= {"NUM_STAGES": 1} if "NUM_STAGES" in plain.kwargs else {}
    return [plain]


def _choose_launcher(original: object, tuner: Any, *args: Any, **kwargs: Any) -> None:
    among_own = _fastest if _is_timed(tuner) else _first_that_fits
    choose = _check_all if tuner.custom_kernel else among_own
    tuner.launchers = [choose(tuner, lambda launcher: launcher(*args, **kwargs, stream=None), args)]


def _first_that_fits(tuner: Any, call: Callable[[Any], None], args: tuple[Any, ...]) -> Any:
    session, launches = emulation(), list[Launch]()
    assert session is not None
    with session.trying_config(None, launches.append):
        call(tuner.launchers[0])
    return tuner.launchers[0 if all(map(session.fits, launches)) else -1]


def _fastest(tuner: Any, call: Callable[[Any], None], args: tuple[Any, ...]) -> Any:
    session, times = emulation(), list[Callable[[], float]]()
    assert session is not None and session.time_config is not None
    start = session.time_config
    with session.trying_config(None, lambda launch: times.append(start(launch))):
        for launcher in tuner.launchers:
            call(launcher)
    return min(zip(times, tuner.launchers, strict=False), key=lambda pair: pair[0]())[1]


def _check_all(tuner: Any, call: Callable[[Any], None], args: tuple[Any, ...]) -> Any:
    """Put the configs of a user's kernel through Triton's autotuner, which checks each of them."""
    names = [name for name in tuner.fn.arg_names if name not in _constants(tuner)]
    session = emulation()
    assert session is not None

    def run(*args: Any, launcher: int, **options: Any) -> None:
        if session.trial is not None:  # Inductor makes the launch that counts.
            call(tuner.launchers[launcher])

    autotuner = jit.Autotuner(
        SimpleNamespace(fn=tuner.fn, run=run),
        names,
        [triton.Config({"launcher": at}) for at in range(len(tuner.launchers))],
        key=[],
        reset_to_zero=tuner.reset_to_zero_arg_names,
        restore_value=[name for name in tuner.mutated_arg_names if name in names],
    )
    autotuner.run(*args[: len(names)])
    return tuner.launchers[autotuner.best_config.kwargs["launcher"]]


def _constants(tuner: Any) -> set[str]:
    return {each.name for each in tuner.fn.params if each.is_constexpr}


def _load(load: Callable[..., Any], compiler: Any, name: str, source: str, **options: Any) -> Any:
    """Note where the text of a kernel stands in a wrapper that the user has saved."""
    kernel = load(compiler, name, source, **options)
    caller = frames.real_caller(sys._getframe(), [__name__])
    file = getattr(kernel, "filename", None)
    if caller and file:
        if origins.is_generated(caller.f_code.co_filename) and not _is_script(caller):
            origins.embedded.pop(file, None)
        else:
            origins.embedded[file] = Frame(caller.f_code.co_filename, caller.f_lineno)
    return kernel


def _is_script(frame: Any) -> bool:
    return frames.module_of(frame) == "__main__"


def _without_cache(original: object, configs: list[Any], *args: Any, **kwargs: Any) -> Any:
    """The best configs are kept beside a kernel's source, where a run on a GPU would find ours."""
    return configs, None, {}


def install(patches: Patches) -> None:
    patches.replace(triton_helpers, {"set_driver_to_gpu": lambda: None})
    patches.replace(async_compile, {"get_compile_threads": lambda: 1})
    patches.wrap(async_compile.AsyncCompile, "triton", _load)
    patches.wrap(triton_heuristics, "check_autotune_cache", _without_cache)
    patches.set(
        triton_heuristics.StaticTritonCompileResult, "can_statically_launch", lambda *_: None
    )
    patches.wrap(triton_heuristics.TritonCompileResult, "make_launcher", _make_launcher)
    patches.wrap(CachingAutotuner, "__init__", _prepare)
    patches.wrap(CachingAutotuner, "_precompile_config", _specialize)
    patches.wrap(CachingAutotuner, "autotune_to_one_config", _choose_launcher)
    searches = ("coordinate_descent_tuning", "_combo_sequential_autotune")
    patches.replace(CachingAutotuner, dict.fromkeys(searches, lambda _, start, *a, **k: start))
    patches.replace(CachingAutotuner, {"_dynamic_scale_rblock": lambda _: None})
