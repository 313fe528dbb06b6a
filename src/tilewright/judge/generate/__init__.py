"""Generates a back end's override of an operator, by judging variants of its source."""

import itertools
from collections.abc import Iterator

from tilewright.judge.client import Judge
from tilewright.judge.generate.output import OutputFiles
from tilewright.judge.generate.variants import subject_of, variants
from tilewright.judge.store import Version, VersionStore
from tilewright.judge.submission import Options, Source, Submission
from tilewright.judge.summary import Summary

__all__ = ["OutputFiles", "search", "subject_of"]


def search(
    operator: str,
    options: Options,
    target_speedup: float | None,
    most: int,
    judge: Judge,
    store: VersionStore,
) -> Iterator[Version]:
    """Yield each version as it is stored.

    The search ends early when the target is met, or when one is accepted and nothing is timed.
    """
    assert options.backend
    pending = itertools.islice(variants(operator, options.backend), most)
    versions: list[Version] = []
    while batch := list(itertools.islice(pending, judge.jobs)):
        submissions = [Submission(Source(operator), each, options) for each in batch]
        verdicts = dict(judge.decide_all(submissions))
        for submission in submissions:
            versions.append(store.add(submission, verdicts[submission]))
            yield versions[-1]
        summary = Summary.of(versions, target_speedup)
        if summary.best and (summary.target == "met" or summary.speedup is None):
            return
