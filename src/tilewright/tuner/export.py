"""Writes chosen configs as a Python module that needs only Triton."""

import ast
import contextlib
import json
import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import triton.language as tl

from tilewright.errors import UsageError
from tilewright.report import duration
from tilewright.tuner.space import Config
from tilewright.tuner.trials import OPTIONS
from tilewright.tuner.tuning import Tuning

_HEAD = '"""Configs for `triton.autotune`, written by `tilewright tune`."""\n'


def check_destination(path: Path, html: Path | None) -> None:
    with contextlib.suppress(OSError):
        if path.is_file() and not _is_earlier_export(path):
            raise UsageError(f"cannot write {path}: it exists, and is not an earlier export")
    if path == html or path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder, lacks its folder, or is --html")


def _is_earlier_export(path: Path) -> bool:
    """A table must be one of configs by numbers of rows."""
    if path.suffix != ".json":
        return _HEAD.encode().startswith(path.read_bytes()[: len(_HEAD)])
    try:
        table = json.loads(path.read_bytes() or "{}")
    except ValueError:
        return False
    return isinstance(table, dict) and any(map(str.isdigit, table or "0"))


class Exported(NamedTuple):
    """A chosen config as text. `owner` and `hook` stand for its kernel and its `pre_hook`."""

    kernel: str
    owner: Hashable
    hook: Hashable | None
    arguments: str
    remark: str


def chosen(tuning: Tuning) -> Iterator[Exported]:
    """Yield the winner, or if nothing was timed, the shortlist."""
    owner = tuning.target.product, id(tuning.site.function.fn)
    for config, remark in _chosen(tuning):
        hook = (tuning.target.product, id(config.pre_hook)) if config.pre_hook else None
        yield Exported(tuning.name, owner, hook, _arguments(config), remark)


def render(exported: Iterable[Exported]) -> str:
    """Give each kernel a list for each target."""
    kernels: dict[str, dict[str, list[str]]] = {}
    names: dict[object, str] = {}
    hooks: dict[object, str] = {}
    for each in exported:
        name = _name(names, each.owner, f"{each.kernel.strip('_').upper()}_CONFIGS")
        hook = _name(hooks, each.hook, f"{each.kernel}_pre_hook") if each.hook else ""
        source = f"triton.Config({each.arguments}{hook and f', pre_hook={hook}'})"
        kernels.setdefault(name, {}).setdefault(source, []).append(each.remark)
    text = f"{_HEAD}\nimport triton\n"
    if any("tl." in source for configs in kernels.values() for source in configs):
        text += "import triton.language as tl\n"
    for hook in hooks.values():
        text += f"\n\ndef {hook}(named):\n"
        text += '    raise NotImplementedError("put the pre_hook of these configs here")\n\n'
    for name, configs in kernels.items():
        text += f"\n{name} = [\n"
        for source, remarks in configs.items():
            text += "".join(f"    # {json.dumps(each)[1:-1]}\n" for each in remarks)
            text += f"    {source},\n"
        text += "]\n"
    return text


def _chosen(tuning: Tuning) -> Iterator[tuple[Config, str]]:
    if tuning.winner in tuning.timings:
        took = duration(tuning.timings[tuning.winner])
        yield tuning.configs[tuning.winner], f"{tuning.title}: {took}, by {tuning.timer}"
        return
    for rank, at in enumerate(tuning.shortlist, 1):
        forecast = tuning.forecasts.get(at)
        how = f"at a predicted {duration(forecast.seconds)}" if forecast else "by the cost model"
        yield tuning.configs[at], f"{tuning.title}: not timed, rank {rank} {how}"


def _arguments(config: Config) -> str:
    constants = ", ".join(f"{name!r}: {_literal(name, v)}" for name, v in config.kwargs.items())
    options = {name: getattr(config, name) for name in OPTIONS}
    given = [f"{name}={value!r}" for name, value in options.items() if value is not None]
    return ", ".join([f"{{{constants}}}", *given])


def _literal(name: str, value: object) -> str:
    value = value.value if isinstance(value, tl.constexpr) else value
    if isinstance(value, tl.dtype):
        return f"tl.dtype({value.name!r})"
    with contextlib.suppress(ValueError, SyntaxError):
        if ast.literal_eval(repr(value)) == value:
            return repr(value)
    raise UsageError(f"cannot export `{name}`, since its value {value!r} is not a literal")


def _name(names: dict[object, str], owner: object, wanted: str) -> str:
    """Return the identifier of `owner`. A new one is `wanted`, with a number if that is taken."""
    wanted = re.sub(r"\W|^(?=\d)", "_", wanted)
    choices = [wanted, *(f"{wanted}_{number}" for number in range(2, len(names) + 3))]
    return names.setdefault(owner, next(each for each in choices if each not in names.values()))
