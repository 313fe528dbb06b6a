"""Gives the most promising configs to the time model of `tilewright profile`.

That needs a config's machine code, so the cost model says which to compile, and learns from the
answers as it would from measurements.
"""

from collections.abc import Iterable
from functools import partial

from tilewright import host
from tilewright.errors import Unsupported, UsageError
from tilewright.execute.scratch import Fetch
from tilewright.host import real_gpu
from tilewright.launch import Launch, memory
from tilewright.perf import prediction
from tilewright.targets import resources
from tilewright.tuner import context
from tilewright.tuner.search import BayesianSearch
from tilewright.tuner.tuning import Forecast, Tuning

COUNT = 24
_BATCH = 8
_MOST_TRIES = 3
"""For each forecast that is wanted. Configs may turn out not to fit."""


def refine(tuning: Tuning, at_least: int = 0) -> None:
    """Forecast the best configs, and have the cost model agree with the results."""
    count = COUNT and max(COUNT, at_least)
    search, untried = BayesianSearch(tuning.model, tuning.configs), tuning.admitted
    for _ in range(-(-_MOST_TRIES * count // _BATCH)):
        if (left := count - len(tuning.forecasts)) <= 0 or not untried:
            break
        seconds = {at: each.seconds for at, each in tuning.forecasts.items()}
        batch = (
            untried if len(untried) <= left else search.propose(seconds, untried, min(left, _BATCH))
        )
        untried = [at for at in untried if at not in batch]
        forecast(tuning, batch)
        if not tuning.forecasts and tuning.no_forecast:
            return
        tuning.model.learn(tuning.builds)
        search.refresh()
    if seconds := {at: each.seconds for at, each in tuning.forecasts.items()}:
        tuning.model.agree_with(seconds, search.expected(seconds))


def forecast(tuning: Tuning, indices: Iterable[int]) -> None:
    """Add to a tuning's forecasts, builds and exclusions."""
    checks = {at: tuning.compile(at, "front end") for at in indices if at not in tuning.forecasts}
    pending = {}
    for at, check in checks.items():
        if check.result().failure:
            tuning.admit(at, check.result())
            continue
        try:
            launch = tuning.site.describe(tuning.configs[at])
            if min(launch.grid) > 0:
                builder = context.current().builder
                pending[at] = prediction.start(launch, tuning.target, builder, _fetch(launch))
        except Exception as error:  # The measurement of this config will say what is wrong.
            tuning.no_forecast = str(error)
    for at, each in pending.items():
        if not isinstance(listing := each.listing.result(), str) and not listing.build.failure:
            if at not in tuning.builds or tuning.builds[at].registers is None:
                tuning.admit(at, listing.build)
            if not resources.fits(listing.build, tuning.target):
                continue
            try:
                found = each.result()
            except (Unsupported, UsageError) as error:  # The executor needs a C compiler.
                tuning.no_forecast = str(error)
            else:
                tuning.forecasts[at] = Forecast(found.seconds, found.limited_by)


def _fetch(launch: Launch) -> Fetch:
    if session := host.emulation():
        session.hooks.memory_needed()
        return memory
    if launch.uses_addresses:
        raise Unsupported("it follows addresses into the GPU's memory")
    return partial(real_gpu.fetch, launch)
