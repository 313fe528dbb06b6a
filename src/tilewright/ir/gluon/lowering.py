"""The pass that applies the rules, and what the rules share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, reduce
from itertools import takewhile
from operator import or_
from typing import Any

from tilewright.errors import Unsupported
from tilewright.ir import syntax
from tilewright.ir.def_use import DefUse, closure
from tilewright.ir.gluon import tiles
from tilewright.ir.gluon.decisions import Decisions, Layout
from tilewright.ir.gluon.model import ADDRESS_BITS, BarrierAction, Engine, Order, Signal, View
from tilewright.ir.gluon.tiles import Memory, is_memory
from tilewright.ir.nodes import Block, Module, Op, Type, Value
from tilewright.ir.operations import Effect, Trait
from tilewright.ir.rewrite import Rewrite
from tilewright.ir.simplify.writer import I1, I32, I64

Rules = dict[str, Callable[["Lowering", Op], Sequence[Value]]]
"""A rule writes what replaces an operation. It returns the new results, less any tokens."""

IM2COL = "!ttng.tensordesc_im2col<"
ALLOCATIONS = ("ttg.local_alloc", "ttng.tmem_alloc")
_TOKEN = Type("!ttg.async.token")
_WGMMA, _WGMMA_WAIT = "ttng.warp_group_dot", "ttng.warp_group_dot_wait"
_SIGNALS = ("`init`", "`invalidate`", "arrival", "wait")
_PROXIED = (Engine.WGMMA, Engine.TMA_STORE, Engine.TCGEN05, Engine.TRANSFER)


class Lowering(Rewrite):
    """The methods take the original values, and `warps` is the size of the current partition."""

    def __init__(self, module: Module, text: str, rules: Rules) -> None:
        super().__init__()
        self.module, self.chains, self.decisions = module, DefUse(module), Decisions.read(text)
        self.lines, self.locations = text.split("\n"), syntax.Locations.of(text.split("\n"))
        self.warps, self.ctas = self.decisions.warps, range(self.decisions.ctas)
        self.is_amd = self.decisions.backend == "hip"
        self.has_pairs = any(op.attributes.get("two_ctas") for op in module.walk())
        self.inserted: dict[Value, tuple[Value, ...]] = {}
        """The parameters that are added after the last of an im2col descriptor's."""
        self.seen_as: dict[Value, Memory] = {}
        """How the current operation takes a memory descriptor, if not as its type says."""
        self._rules = rules
        self._layouts: dict[Type, Layout | str] = {}
        self._has_partitions = False
        for op in module.walk():
            if layout := self.decisions.layouts.get(str(op.id)):
                is_part = op.name == "ttng.tmem_subslice"  # Triton 3.6 gives it a smaller layout.
                layout = self._layouts.get(op.operands[0].type, layout) if is_part else layout
                self._layouts.setdefault(op.result.type, layout)
            if op.name == "ttg.warp_specialize":
                self._link_captures(op)
        issued = (op.result for op in module.walk() if op.name == _WGMMA and op.isAsync)
        self._in_flight = closure(issued, self._still_in_flight)

    def run(self, module: Module) -> Module:
        entry = module.entry
        for at, value in enumerate(entry.parameters):
            if value.type.element.startswith(IM2COL):
                rank = len([*takewhile(lambda x: x.type == I32, entry.parameters[at + 1 :])])
                geometry = tuple(Value("", I64) for _ in range(3 * rank + 1))
                self.inserted[entry.parameters[at + 2 * rank]] = geometry
        lowered = super().run(module)
        parameters, attributes = list[Value](), list[Mapping[str, Any]]()
        for value, known in zip(entry.parameters, entry.parameter_attributes, strict=True):
            parameters += self.new[value], *self.inserted.get(value, ())
            attributes += known, *[{}] * len(self.inserted.get(value, ()))
        first, *rest = lowered.entry.body
        body = (replace(first, arguments=tuple(parameters)), *rest)
        entry = replace(lowered.entry, body=body, parameter_attributes=tuple(attributes))
        return Module({**lowered.functions, entry.name: entry})

    def _link_captures(self, op: Op) -> None:
        self._has_partitions = True
        for region in partitions_of(op).regions:
            for argument, value in zip(region[0].arguments, captures_of(op), strict=True):
                self.chains.sources[argument].append(value)

    def _still_in_flight(self, value: Value) -> list[Value]:
        waits = (op for op in self.chains.users[value] if op.name == _WGMMA_WAIT and op.pendings)
        return [
            *self.chains.destinations[value],
            *(op.results[op.operands.index(value)] for op in waits),
        ]

    def type_of(self, value: Value) -> Type:
        kind = value.type
        if is_memory(kind) or kind == Type("i128"):  # The second is the answer to a `try_cancel`.
            return I64
        if kind.element.startswith(IM2COL):
            block = syntax.type_(syntax.split(kind.element[len(IM2COL) : -1])[0])
            return Type("ptr", (), Type(block.element.lstrip("su")))
        return I1 if kind == _TOKEN else kind

    def visit(self, op: Op) -> Sequence[Value]:
        self.seen_as.clear()
        self._before(op)
        try:
            rule = self._rules.get(op.name.replace("amdgpu.", "amdg."))
            results = iter(rule(self, op) if rule else self.copy(op))
            made = [
                self.writer.constant(0, I1) if rule and each.type == _TOKEN else next(results)
                for each in op.results
            ]
        except Unsupported as error:
            operands, types = [self.new[x] for x in op.operands], [*map(self.type_of, op.results)]
            return self.writer.many("tw.unsupported", operands, types, what=str(error))
        if str(op.id) in self.decisions.met_after:
            self.order(Order.CLUSTER_BARRIER)
        if self._is_handshake(op):
            self.order(Order.HANDSHAKE)
        return made

    def _before(self, op: Op) -> None:
        """Write what the compiler puts before an operation, and what must be checked there."""
        key, decided = str(op.id), self.decisions
        is_on_chip = any(is_memory(value.type) for value in (*op.operands, *op.results))
        is_on_chip &= not ("memdesc_" in op.name or op.has(Trait.TERMINATOR))
        # Where the compiler did not say, it is taken to order every operation on the chip.
        meets = is_on_chip if decided.met_before is None else key in decided.met_before
        if len(self.ctas) > 1 and (meets or key in decided.scratch):
            self.order(Order.CLUSTER_BARRIER)
        if not self.is_amd and (is_on_chip if decided.fenced is None else key in decided.fenced):
            self.order(Order.FENCE)
        if scratch := decided.scratch.get(key):
            self.writer.many("tw.scratch", [], [], place=scratch[0], size_bytes=scratch[1])
        if self._is_handshake(op):
            self.order(Order.HANDSHAKE)
        if op.name != _WGMMA_WAIT and not (op.has(Trait.CONTROL_FLOW) or op.has(Trait.TERMINATOR)):
            for value in op.operands[:2] if op.name == _WGMMA else op.operands:
                if value in self._in_flight:
                    self.writer.many("tw.landed", [self.new[value]], [])

    def _is_handshake(self, op: Op) -> bool:
        return self._has_partitions and bool(op.address) and Effect.ATOMIC in op.effect

    # Operands

    def memory(self, value: Value) -> Memory:
        if value in self.seen_as:
            return self.seen_as[value]
        return Memory.of(value.type, self._layouts.get(value.type, "layout of an unknown kind"))

    def roots(self, value: Value) -> set[Op]:
        """The allocations that a memory descriptor may be a view of."""
        sources = self.chains.backward_slice([value], only=lambda each: is_memory(each.type))
        makers = filter(None, map(self.chains.definitions.get, sources))
        return {op for op in makers if op.name in ALLOCATIONS}

    @cached_property
    def barrier_buffers(self) -> set[Op]:
        """The allocations in which an mbarrier may be initialized."""
        inits = (op for op in self.module.walk() if op.name.endswith(".init_barrier"))
        return {root for op in inits for root in self.roots(op.operands[0])}

    def buffers(self, value: Value) -> tuple[int, ...]:
        return tuple(sorted(op.id for op in self.roots(value)))

    def known(self, value: Value) -> int | None:
        op = self.chains.definitions.get(value)
        return op.value if op and op.name == "arith.constant" else None

    # Writing

    @contextmanager
    def when(self, condition: Value | None) -> Iterator[None]:
        """What is written inside runs only if a condition, which may be absent, holds."""
        if condition is None or self.known(condition):
            yield
            return
        ops, end = list[Op](), Op("scf.yield", (), (), {})
        with self.writer.block(ops):
            yield
        self.add("scf.if", [self.new[condition]], [], [(Block((), (*ops, end)),), ()])

    def add(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[Type],
        regions: Sequence[tuple[Block, ...]],
        **attributes: object,
    ) -> tuple[Value, ...]:
        results, writer = tuple(Value("", kind) for kind in types), self.writer
        op = Op(name, tuple(operands), results, attributes, tuple(regions))
        return writer.add(replace(op, frames=writer.frames, id=writer.op_id))

    def order(self, action: Order, engine: Engine = Engine.THREADS, count: int = 0) -> None:
        self.writer.many("tw.order", [], [], action=action, engine=engine, count=count)

    def signal(self, barrier: Value, signal: Signal, *phase: Value) -> Value:
        """Return the parity of the phase that the barrier was in."""
        operands = [self.new[each] for each in (barrier, *phase)]
        what = "`expect`" if signal.size_bytes > 0 else _SIGNALS[signal.action]
        what = "commit" if signal.engine == Engine.TCGEN05 else what
        return self.writer.one("tw.mbarrier", operands, I32, signal=signal, what=what)

    def arrival(self, barrier: Value, **fields: int | Engine) -> Signal:
        """Each CTA arrives at its own barrier, or at that of the leader that it shares it with."""
        shared = self.memory(barrier).cta_copies
        targets = tuple(1 << (cta & ~shared) for cta in self.ctas)
        return Signal(action=BarrierAction.ARRIVE, targets=targets, **fields)  # type: ignore[arg-type]

    def view(
        self, op: Op | None, value: Value, engine: Engine, *, writes: bool, leaders: int = 0
    ) -> View:
        """How all of a memory descriptor is touched. CTAs share it out as they hold the tile in
        registers that `op` moves, or else as they hold the memory."""
        memory = self.memory(value)
        steps, item_bytes = memory.steps(), memory.tile.item_bytes
        holders = self.decisions.holders.get(str(op.id), memory.holders) if op else memory.holders
        held = [tiles.flat_index(each, memory.tile.shape) for each in holders]
        split = reduce(or_, held, 0)
        own = (step for bit, step in enumerate(steps) if not split >> bit & 1)
        run_bytes, run_steps = tiles.runs(item_bytes, own)
        origins: list[int | None] = []
        for cta in self.ctas:
            origin = tiles.combined(steps, tiles.combined(held, cta))
            origin |= (cta & memory.cta_copies) << ADDRESS_BITS
            # CTAs that write the same values to the same place do not race.
            origins.append(None if writes and origin in origins else origin)
        return View(
            engine=engine,
            item_bytes=item_bytes,
            steps=tuple(steps),
            copies=memory.layout.copies,
            run_bytes=run_bytes,
            run_steps=run_steps,
            origins=tuple(origins),
            leaders=leaders,
            in_order=engine in (Engine.TCGEN05, Engine.TDM) or self.is_amd,
            is_proxied=engine in _PROXIED and not memory.is_tensor_memory,
        )

    def access(self, value: Value, view: View, what: str) -> dict[str, object]:
        """The attributes of an access. `what` names it in findings."""
        return {"view": view, "buffers": self.buffers(value), "what": what}

    def load(self, op: Op, source: Value, engine: Engine, what: str, *, leaders: int = 0) -> Value:
        """A tile whose columns lie along memory is loaded as it lies, and then transposed."""
        view = self.view(op, source, engine, writes=False, leaders=leaders)
        kind = self.memory(source).tile
        low = kind.shape[-1].bit_length() - 1
        is_flipped = len(kind.shape) == 2 and view.steps[low : low + 1] == (view.item_bytes,)
        lying = replace(kind, shape=kind.shape[::-1]) if is_flipped else kind
        view = replace(view, steps=view.steps[low:] + view.steps[:low]) if is_flipped else view
        attributes = self.access(source, view, what)
        tile = self.writer.one("tw.chip_load", [self.new[source]], lying, **attributes)
        return self.writer.one("tt.trans", [tile], kind, order=(1, 0)) if is_flipped else tile

    def store(
        self,
        op: Op,
        target: Value,
        tile: Value,
        engine: Engine,
        what: str,
        *,
        leaders: int = 0,
        barrier: Value | None = None,
    ) -> None:
        """`tile` is a new value. An `Engine.TRANSFER` counts its bytes at a `barrier`."""
        view = self.view(op, target, engine, writes=True, leaders=leaders)
        operands, attributes = [self.new[target], tile], self.access(target, view, what)
        if barrier:
            operands.append(self.new[barrier])
            attributes["signal"] = self.arrival(barrier, size_bytes=-bytes_in_cta(view))
        self.writer.many("tw.chip_store", operands, [], **attributes)


def bytes_in_cta(view: View) -> int:
    return view.run_bytes << len(view.run_steps)


def memories(op: Op) -> list[Value]:
    """The operands that are memory descriptors. Releases differ in the order of the others."""
    return [value for value in op.operands if is_memory(value.type)]


def scalars(op: Op, element: str) -> list[Value]:
    return [value for value in op.operands if value.type == Type(element)]


def predicate(op: Op) -> Value | None:
    return next(iter(scalars(op, "i1")), None)


def partitions_of(op: Op) -> Op:
    """The operation inside a `warp_specialize` that has the workers' regions."""
    return op.regions[1][0].ops[0]


def captures_of(op: Op) -> tuple[Value, ...]:
    return op.operands or partitions_of(op).operands  # The first is Triton 3.6's.
