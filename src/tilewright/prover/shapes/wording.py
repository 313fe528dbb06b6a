"""Terms and assumptions, as a user would write them."""

from collections.abc import Iterable, Iterator

from tilewright.prover.shapes.space import ShapeSpace, inside_out, is_read
from tilewright.prover.terms import Atom, Term
from tilewright.prover.tracing.trace import Input

_COMPARISONS = {"nonnegative": ">=", "zero": "==", "nonzero": "!="}
_FORMS = {
    "quotient": "({} // {})",
    "remainder": "({} % {})",
    "minimum": "min({}, {})",
    "power": "next_power_of_2({})",
    "choice": "({1} if {0} else {2})",
}


def of(value: Term) -> str:
    text = ""
    for monomial, factor in sorted(value.parts.items(), key=lambda it: (it[1] < 0, not it[0])):
        factors = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
        text += (" - " if factor < 0 else " + ") + " * ".join([*factors, *map(_atom, monomial)])
    return text[3:] if text[:3] == " + " else f"-{text[3:]}" if text else "0"


def _atom(atom: Atom) -> str:
    if atom.kind in _COMPARISONS:
        parts = atom.operands[0].parts.items()
        left, right = (Term({k: n * sign for k, n in parts if n * sign > 0}) for sign in (1, -1))
        if left.value is not None:
            return f"{of(right)} {_COMPARISONS[atom.kind].replace('>', '<')} {of(left)}"
        return f"{of(left)} {_COMPARISONS[atom.kind]} {of(right)}"
    if atom.kind in ("and", "or"):
        return "(" + f" {atom.kind} ".join(map(of, atom.operands)) + ")"
    if atom.kind not in _FORMS:
        return "a number read from a tensor" if is_read(atom) else str(atom.label)
    divides = atom.kind in ("quotient", "remainder")
    operands = (f"({of(it)})" if divides and len(it.parts) > 1 else of(it) for it in atom.operands)
    return _FORMS[atom.kind].format(*operands)


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def arguments(space: ShapeSpace) -> Iterator[str]:
    """Say which arguments a proof is about."""
    tensors = [example for example in space.inputs if example.dtype]
    groups: dict[str, list[str]] = {}
    for example in tensors:
        varies = [size for size in space.sizes if space.inputs[size.owner] is example]
        layout = _layout(example, gaps=any(size.is_stride for size in varies), fixed=not varies)
        kind = f"{len(example.shape)}-D {example.dtype}, {layout}"
        groups.setdefault(kind, []).append(example.name)
    for kind, members in groups.items():
        yield f"{listed(members)} {'are' if len(members) > 1 else 'is'} {kind}"
    if len(tensors) > 1:
        yield "different arguments do not share memory"
    most = f"{space.limit:,} elements (max_elements)"
    yield f"no size is 0, and no tensor or its storage has more than {most}"


def ties(space: ShapeSpace) -> Iterator[str]:
    """Say which sizes a proof does not vary by themselves."""
    said = {name: f"{name} == {of(space.term(name))}" for name in space.ties}
    layouts = list(zip(space.inputs, space.layouts, strict=True))
    for example, layout in layouts:
        own = [f"{example.name}.shape[{axis}]" for axis in range(len(example.shape))]
        first = next(it for it, other in layouts if other.shape == layout.shape)
        if len(own) > 1 and first is not example and said.keys() >= set(own):
            said |= dict.fromkeys(own, f"{example.name}.shape == {first.name}.shape")
    yield from (f"{line}, as in the examples" for line in dict.fromkeys(said.values()))
    for number, example in enumerate(space.inputs):
        if example.shape and not any(size.owner == number for size in space.sizes):
            yield f"{example.name} keeps its shape and strides, since its elements overlap"


def _layout(example: Input, *, gaps: bool, fixed: bool) -> str:
    rank = len(example.shape)
    if rank and fixed:
        return f"with shape {example.shape} and strides {example.strides}"
    repeated = [n for n in range(rank) if example.strides[n] == 0 and example.shape[n] > 1]
    order = tuple(axis for axis in reversed(inside_out(example)) if axis not in repeated)
    if order == tuple(range(rank)) and not gaps:
        return "contiguous"
    spacing = "gaps as in the example" if gaps else "no gaps"
    text = f"with axes in the order {order} in memory, {spacing}"
    return text + (f", and expanded along {tuple(repeated)}" if repeated else "")


def upper(high: Term) -> str:
    return f"below {of(high + 1)}" if high.parts.get((), 0) < 0 else f"at most {of(high)}"
