"""Collects the results of a check that waits for compiles."""

from collections.abc import Iterable

from tilewright.finding import Finding, Outcome, Unchecked


def outcome_of(results: Iterable[Finding | Unchecked]) -> Outcome:
    """Exhaust `results`. After Ctrl-C, return those that came before it."""
    found, interrupted = [], False
    try:
        for result in results:
            found.append(result)
    except KeyboardInterrupt:
        interrupted = True
    return Outcome(
        findings=tuple(each for each in found if isinstance(each, Finding)),
        unchecked=tuple(each for each in found if isinstance(each, Unchecked)),
        interrupted=interrupted,
    )
