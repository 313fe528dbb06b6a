"""Decides one real launch without running it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from tilewright.errors import Unsupported
from tilewright.execute import scratch
from tilewright.execute.scratch import Fetch
from tilewright.finding import Finding, ProgramId
from tilewright.launch import Bounds, Kernel, Launch
from tilewright.prover import contents, obligations, replay
from tilewright.prover.contents import ValueSummary
from tilewright.prover.rules.interpreter import interpret
from tilewright.prover.rules.memory import LoadedFrom
from tilewright.prover.rules.values import limits
from tilewright.prover.solver import SolverTimeout, clock
from tilewright.prover.symbolic_launch import SymbolicLaunch, SymbolicTensor, of_launch
from tilewright.prover.terms import Term, Undecidable, atoms, variable
from tilewright.prover.verification import VerificationCondition, Witness

_Summaries = dict[SymbolicTensor, ValueSummary | None]

_MAX_COPIED_BYTES = 2**30
_MAX_RUN_BYTES = 2**28
_MAX_CACHED = 4096


@dataclass(frozen=True, slots=True)
class Decision:
    """The prover's answer for one launch. With no `findings` and no `undecided_reason`, the
    launch is free of out-of-bounds accesses, index overflows and races. If it `strays`, an access
    may leave its view and stay in the storage."""

    findings: tuple[Finding, ...] = ()
    undecided_reason: str | None = None
    depends_on_data: bool = False
    may_reach_other_memory: bool = False
    strays: bool = False


class Decider:
    """Decides launches, and caches each decision with the tensor contents that it relied on.

    Under `bounds="auto"` it judges strays without knowing which memory was ever written.
    """

    def __init__(self, seconds: float, bounds: Bounds = "auto") -> None:
        self._seconds, self._bounds = seconds, bounds
        self._known: dict[SymbolicLaunch, tuple[_Summaries, Decision]] = {}
        self._irrelevant: WeakKeyDictionary[Kernel, set[int] | None] = WeakKeyDictionary()

    def decide(self, launch: Launch, fetch: Fetch) -> Decision:
        if min(launch.grid) <= 0:
            return Decision()
        deadline = clock() + self._seconds
        symbolic = self._generalized(of_launch(launch), deadline)
        memory = _Memory(launch, fetch, self._bounds)
        before, decision = self._known.get(symbolic, ({}, None))
        if decision and all(memory.fits(view, was) for view, was in before.items()):
            return decision
        if before and not (decision and (decision.findings or decision.undecided_reason)):
            decision = self._attempt(symbolic, memory.widened(before), deadline, replays=False)
            if not decision.undecided_reason:
                return decision
        return self._attempt(symbolic, memory, deadline, replays=True)

    def run_copy(self, launch: Launch, fetch: Fetch) -> list[Finding] | None:
        """Run a whole launch on copies of its tensors. Return None if that cannot be done."""
        memory = _Memory(launch, fetch, self._bounds)
        try:
            return memory.replay(None) if memory.size_bytes <= _MAX_RUN_BYTES else None
        except Undecidable:
            return None

    def _attempt(
        self, symbolic: SymbolicLaunch, memory: "_Memory", deadline: float, *, replays: bool
    ) -> Decision:
        findings: list[Finding] = []
        reason, unfollowed, strays = None, False, []
        try:
            witnesses = list(_witnesses(symbolic, memory, deadline, self._bounds))
            # What is known of an index tensor's values holds only inside its view.
            strays = [it for it in witnesses if it.is_stray and it.vc.view not in memory.used]
            faults = [it for it in witnesses if self._bounds == "view" or it not in strays]
            if replays and (suspects := faults if self._bounds == "storage" else witnesses):
                findings = memory.confirm(suspects)
            if faults and not any(finding.severity == "error" for finding in findings):
                findings, reason = [], f"the prover cannot rule out {faults[0].vc}"
            elif strays and not replays and self._bounds == "auto":
                reason = "an access leaves its view"
        except (Undecidable, RecursionError) as error:
            reason, unfollowed = f"the prover cannot follow it: {error}", True
        except SolverTimeout:
            reason = f"the prover had no answer in {self._seconds:g} s"
        decision = Decision(tuple(findings), reason, bool(memory.used), unfollowed, bool(strays))
        if len(self._known) >= _MAX_CACHED:
            self._known.clear()
        self._known[symbolic] = (memory.used, decision)
        return decision

    def _generalized(self, symbolic: SymbolicLaunch, deadline: float) -> SymbolicLaunch:
        """Leave out of the cache's key the scalars that no address depends on, such as a seed."""
        kernel = symbolic.kernel
        if kernel not in self._irrelevant:  # Finding them pays only if the arguments ever change.
            self._irrelevant[kernel] = None
            return symbolic
        if symbolic not in self._known and self._irrelevant[kernel] is None:
            self._irrelevant[kernel] = _irrelevant_scalars(symbolic, deadline)
        dropped = self._irrelevant[kernel] or ()
        arguments = (None if at in dropped else each for at, each in enumerate(symbolic.arguments))
        return replace(symbolic, arguments=tuple(arguments))


def _irrelevant_scalars(symbolic: SymbolicLaunch, deadline: float) -> set[int]:
    kinds = [parameter.type for parameter in symbolic.kernel.module.entry.parameters]
    free = {
        at: variable(*limits(kinds[at]))
        for at, argument in enumerate(symbolic.arguments)
        if isinstance(argument, Term)
    }
    arguments = tuple(free.get(at, each) for at, each in enumerate(symbolic.arguments))
    try:
        execution = interpret(replace(symbolic, arguments=arguments), deadline)
    except (Undecidable, SolverTimeout):
        return set()
    terms = [overflow.condition for _, overflow in execution.overflow_conditions]
    for access in execution.accesses:
        terms += (access.offset_bytes, *access.facts.conditions)
    for _, facts, fault in execution.gathers:
        terms += (fault, *facts.conditions)
    used = set(atoms(terms))
    return {at for at, value in free.items() if value.atom not in used}


def _witnesses(
    symbolic: SymbolicLaunch, memory: "_Memory", deadline: float, bounds: Bounds
) -> Iterator[Witness]:
    """Unless `bounds` is "view", a stray is yielded only if its access cannot leave the storage."""
    for vc in obligations.open_conditions(interpret(symbolic, deadline)):
        witness = _witness(vc, memory, deadline)
        if witness and witness.is_stray and bounds != "view":
            witness = _witness(vc.beyond_storage(), memory, deadline) or witness
        if witness:
            yield witness


def _witness(vc: VerificationCondition, memory: "_Memory", deadline: float) -> Witness | None:
    ordered = vc.kind == "race"
    if ordered or not contents.reads([vc.fault]):
        witness = vc.witness((), deadline)
        if witness is None or not contents.reads(witness.conditions):
            return witness
    return vc.witness(contents.conditions(vc.conditions, memory.reader(ordered=ordered)), deadline)


class _Memory:
    """The tensors of a launch. `used` has the summary of each one that a proof relied on."""

    def __init__(self, launch: Launch, fetch: Fetch, bounds: Bounds) -> None:
        self._launch, self._fetch, self._bounds = launch, fetch, bounds
        self._tensors = {each.name: each for each in launch.tensors}
        self._storages = {each.storage.address: each.storage for each in self._tensors.values()}
        self.size_bytes = sum(storage.size_bytes for storage in self._storages.values())
        self._seen: dict[tuple[SymbolicTensor, bool], ValueSummary | None] = {}
        self._earlier: _Summaries = {}
        self.used: _Summaries = {}

    def reader(self, *, ordered: bool) -> Callable[[SymbolicTensor], ValueSummary | None]:
        def read(view: SymbolicTensor) -> ValueSummary | None:
            found = self._summary(view, ordered)
            if found and (wider := self._earlier.get(view)):
                high = max(found.highs[0], wider.highs[0], key=lambda each: each.low)
                sentinel = wider.sentinel if found.sentinel is None else found.sentinel
                low = min(found.low, wider.low)
                found = replace(found, low=low, highs=(high,), sentinel=sentinel)
            if ordered or view not in self.used:
                self.used[view] = found
            return found

        return read

    def fits(self, view: SymbolicTensor, was: ValueSummary | None) -> bool:
        now = self._summary(view, was is not None and (was.ascending or was.distinct))
        return was is None or now is None or was.allows(now)

    def widened(self, before: _Summaries) -> "_Memory":
        """Return a memory whose ranges also cover earlier ones, so that one proof serves both."""
        wider = _Memory(self._launch, self._fetch, self._bounds)
        wider._seen, wider._earlier = self._seen, before
        return wider

    def _summary(self, view: SymbolicTensor, ordered: bool) -> ValueSummary | None:
        if (view, ordered) not in self._seen:
            tensor, found = self._tensors[view.name], None
            if 0 not in tensor.shape:
                last = sum((n - 1) * by for n, by in zip(tensor.shape, tensor.strides, strict=True))
                data = self._fetch(tensor.address, (last + 1) * tensor.item_bytes)
                steps = [stride * tensor.item_bytes for stride in tensor.strides]
                # The prover reads the IR's signless integers as signed.
                values = np.ndarray(tensor.shape, f"i{tensor.item_bytes}", data, 0, steps)
                found = contents.summary(values, ordered=ordered)
            self._seen[view, ordered] = found
        return self._seen[view, ordered]

    def confirm(self, witnesses: list[Witness]) -> list[Finding]:
        """Replay on copies. If they are too large, those that no fault depends on stay zero."""
        terms = [term for witness in witnesses for term in witness.vc.conditions]
        needed = None
        if self.size_bytes > _MAX_COPIED_BYTES:
            applied = (atom for atom in atoms(terms) if atom.kind == "apply")
            if not all(isinstance(atom.label, LoadedFrom) for atom in applied):
                return []
            needed = {self._tensors[view.name].storage.address for view in contents.reads(terms)}
        found = self.replay([at for witness in witnesses for at in witness.programs], needed)
        note = "found from the shapes; only the programs at fault were run, and counted"
        return [replace(each, notes=(*each.notes, note)) for each in found]

    def replay(
        self, programs: list[ProgramId] | None, needed: set[int] | None = None
    ) -> list[Finding]:
        try:
            launch = scratch.on_copies(self._launch, self._fetch, needed)
        except Unsupported as error:
            raise Undecidable(f"a replay needs {error}") from None
        copies = {each.address for each in launch.allocations()}
        return replay.faults(launch, programs, self._bounds, copies)
