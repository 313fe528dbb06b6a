"""Which memory a kernel may read and write, from its IR alone."""

from dataclasses import dataclass

from tilewright.ir.def_use import DefUse, closure
from tilewright.ir.nodes import Module, Op, Value
from tilewright.ir.operations import UNKNOWN, Effect, Trait

_DECIDING = {"ptr", "desc", "mask", "indices", "x_offsets", "y_offset", "condition"}
_DECIDING |= {"lb", "ub", "step"}


@dataclass(frozen=True, slots=True)
class PointsTo:
    """The positions of the pointer and descriptor parameters that some accesses may go through,
    and whether they may also reach other memory, as a pointer that was loaded does."""

    parameters: frozenset[int]
    other_memory: bool


@dataclass(frozen=True, slots=True)
class MemoryEffects:
    """`updates` are the atomic read-modify-writes. They count among `reads` and `writes` too."""

    reads: PointsTo
    writes: PointsTo
    updates: PointsTo


def memory_effects(module: Module) -> MemoryEffects:
    chains = DefUse(module)
    accesses = [op for op in module.walk() if op.effect]

    def points_to(effect: Effect) -> PointsTo:
        return _points_to(module, chains, [op for op in accesses if effect in op.effect])

    return MemoryEffects(*map(points_to, (Effect.READ, Effect.WRITE, Effect.UPDATE)))


def steering_loads(module: Module) -> PointsTo:
    """Where the loads go whose values reach an address, a mask, a branch or a loop's bounds."""
    chains = DefUse(module)
    deciding = _steering(module, chains)
    loads = [op for op in module.walk() if op.effect and deciding.intersection(op.results)]
    return _points_to(module, chains, loads)


def steering_numbers(module: Module) -> frozenset[int]:
    """The positions of the other parameters whose values reach one of those."""
    deciding, parameters = _steering(module, DefUse(module)), enumerate(module.entry.parameters)
    return frozenset(at for at, each in parameters if each in deciding and not _is_pointer(each))


def branches_by_program(module: Module) -> bool:
    """Whether programs may differ in the branches that they take, or in their loops' trips."""
    chains = DefUse(module)
    deciding = (value for op in module.walk() if not op.address for value in _deciding(op))
    sources = map(chains.definitions.get, chains.backward_slice(deciding))
    return any(op and op.name == "tt.get_program_id" for op in sources)


def _steering(module: Module, chains: DefUse) -> set[Value]:
    return chains.backward_slice(value for op in module.walk() for value in _deciding(op))


def overwritten_first(module: Module) -> frozenset[int]:
    """The positions of the parameters whose first access, in the order of the text, is a store."""
    chains, first = DefUse(module), dict[int, Effect]()
    for op in (op for op in module.walk() if op.effect):
        for position in _points_to(module, chains, [op]).parameters:
            first.setdefault(position, op.effect)
    return frozenset(at for at, effect in first.items() if Effect.READ not in effect)


def _deciding(op: Op) -> list[Value]:
    if not (op.address or op.has(Trait.CONTROL_FLOW) or op.has(Trait.TERMINATOR)):
        return []
    named = vars(op.named(op.operands))
    groups = (named[name] for name in _DECIDING.intersection(named) if named[name])
    return [value for each in groups for value in (each if isinstance(each, tuple) else (each,))]


def _points_to(module: Module, chains: DefUse, accesses: list[Op]) -> PointsTo:
    parameters = module.entry.parameters

    def addresses_in(value: Value) -> list[Value]:
        """An address may travel as an integer, into `tt.int_to_ptr` or into foreign code."""
        inputs = list(filter(_may_be_address, chains.inputs(value, lambda op: not op.address)))
        pointers = list(filter(_is_pointer, inputs))
        return pointers if pointers and _is_pointer(value) else inputs

    def points_elsewhere(value: Value) -> bool:
        if _is_pointer(value):
            return value not in parameters and not any(map(_is_pointer, addresses_in(value)))
        op = chains.definitions.get(value)
        return bool(op.effect) if op else value in parameters

    starts = (value for op in accesses for value in ([op.address] if op.address else op.operands))
    addresses = closure(filter(_may_be_address, starts), addresses_in)
    pointers = set(filter(_is_pointer, addresses))
    return PointsTo(
        frozenset(position for position, value in enumerate(parameters) if value in pointers),
        any(_is_unknown(op) for op in accesses) or any(map(points_elsewhere, addresses)),
    )


def _is_unknown(op: Op) -> bool:
    return op.info is UNKNOWN or op.name == "tw.unsupported"


def _is_pointer(value: Value) -> bool:
    return value.type.pointee is not None


def _may_be_address(value: Value) -> bool:
    return _is_pointer(value) or value.type.element == "i64"
