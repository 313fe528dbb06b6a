"""Something that the example satisfies, and that the function may rely on without saying so."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tilewright.prover.shapes.wording import listed
from tilewright.prover.tracing.trace import Expression, Statement


@dataclass(frozen=True, slots=True)
class Assumption:
    """`words` is a sentence, or goes on from "the values in `tensor`"."""

    words: str
    tensor: str | None = None
    statements: tuple[Statement, ...] = field(default=(), compare=False)
    is_upper_bound: bool = False


def about_sizes(words: str, condition: Expression) -> Assumption:
    return Assumption(words, None, (Statement(condition, None),))


def described(assumptions: Iterable[Assumption]) -> Iterator[str]:
    by_tensor: dict[str, list[str]] = {}
    for each in assumptions:
        if each.tensor is None:
            yield f"{each.words}, as in the examples"
        else:
            by_tensor.setdefault(each.tensor, []).append(each.words)
    for tensor, said in by_tensor.items():
        ranges = [words.removeprefix("are ") for words in said if words.startswith("are ")]
        implied = {it.replace("below ", "at most ") for it in ranges if it.startswith("below ")}
        implied |= {"at least 0"} if "at least 1" in ranges else set()
        ranges = sorted(set(ranges) - implied, key=lambda it: (not it.startswith("at least"), it))
        said = [words for words in said if not words.startswith("are ")]
        said = [f"are {listed(ranges)}", *said] if ranges else said
        yield f"the values in {tensor}, when a kernel reads them, {', and '.join(said)}"
