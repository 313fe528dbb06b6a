"""The result of trying a config, and which results to trust when configs disagree.

Without a reference, configs that give the same outputs form an agreement group. The group is named
by the label of its first config, which is its representative.
"""

import json
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")
"""What a config holds beside its `kwargs`."""


class Trial(NamedTuple):
    """The result of trying one config. `wrong` means that it differs from the user's reference.

    `seconds` is None unless it was timed, and `group` is None unless it was compared with other
    configs. `predicted` is the cost model's time, from which other keys learn the model's error.
    """

    status: Literal["ran", "wrong", "failed", "faulted", "hung"]
    seconds: float | None = None
    predicted: float | None = None
    group: str | None = None
    detail: str | None = None


def groups(trials: Mapping[str, Trial]) -> list[str]:
    """Return the agreement groups, the most credible first.

    A bug shows with particular values of constants, so the group with the most distinct values
    comes first, however few configs it has. A tie goes to the larger group, and then to the slower,
    since a wrong config is often fast because it skips work.
    """
    members: dict[str, dict[str, Trial]] = {}
    for label, trial in trials.items():
        if trial.group is not None:
            members.setdefault(trial.group, {})[label] = trial

    def credibility(group: str) -> tuple[float, ...]:
        settings = {(n, str(v)) for label in members[group] for n, v in json.loads(label).items()}
        constants = [name for name, _ in settings if name not in OPTIONS]
        fastest = min(each.seconds or math.inf for each in members[group].values())
        return len(constants), len(members[group]), fastest

    return sorted(members, key=credibility, reverse=True) if len(members) > 1 else list(members)


def trusted(trials: Mapping[str, Trial]) -> dict[str, Trial]:
    """Return the trials that ran, except those outside the most credible group."""
    accepted = (None, *groups(trials)[:1])
    return {label: t for label, t in trials.items() if t.status == "ran" and t.group in accepted}
