"""Reads the global accesses, the barriers and the branches out of a kernel's LLVM IR."""

import re
from collections.abc import Iterator

from tilewright.targets.threads import Event, LlvmBlock, Step

_LINE = re.compile(r"^(!\d+) = (?:distinct )?!DILocation\(line: (\d+)", re.M)
_FUNCTION = re.compile(r"^define [^@]*(@[^(]+)\(.*?\n(.*?)^\}", re.M | re.S)
_LABEL = re.compile(r'("[^"]*"|[\w.$-]+):')
_TARGET = re.compile(r'label %("[^"]*"|[\w.$-]+)')
_DEBUG = re.compile(r"!dbg (!\d+)")
# Each is an intrinsic in some releases of Triton, and inline assembly in others.
_STEPS = {
    Step.BARRIER: r"@llvm\.nvvm\.barrier(?:0|\.cta\.sync)|@llvm\.amdgcn\.s\.barrier(?:\(|\.wait)"
    r"|\bbar(?:rier)?\.sync",
    # A relaxed arrival orders no memory.
    Step.CLUSTER_BARRIER: r"barrier\.cluster\.arrive(?!\.relaxed)",
    Step.PROXY_FENCE: r"fence\.proxy\.async(?:\.global)?(?![\w.])",
    Step.STORE_WAIT: r"cp\.async\.bulk\.wait.group(?:\(i32)? 0",
    Step.ACCESS: r"cp\.(?:reduce\.)?async\.bulk\.tensor"
    r"|^\s*(?:%\S+ = )?(?:(?:tail )?call|load|store|atomicrmw|cmpxchg) .*addrspace\([18]\)",
}
_PATTERNS = {step: re.compile(pattern) for step, pattern in _STEPS.items()}
# AMD's buffer load counts if it has a cache policy, in its last operand, to get past the caches.
_VOLATILE = re.compile(r"\bload volatile |ld\.volatile\.|\.buffer\.load\..* i32 -?[1-9]\d*\)")


def op_ids(text: str) -> Iterator[tuple[int, str]]:
    """Yield each instruction that has a location, after the id of its operation."""
    lines = dict(_LINE.findall(text))
    for line in text.split("\n"):
        if mark := _DEBUG.search(line):
            yield int(lines.get(mark[1], 0)), line


def volatile_loads(text: str) -> set[int]:
    """Return the ids of the operations that became volatile loads."""
    return {op_id for op_id, line in op_ids(text) if _VOLATILE.search(line)}


def blocks(text: str) -> list[LlvmBlock]:
    """Return the control-flow graph of all functions, with edges for calls and returns."""
    lines = {node: int(line) for node, line in _LINE.findall(text)}
    functions = dict(_FUNCTION.findall(text))
    events: dict[tuple[str, str], list[Event]] = {}
    edges: list[tuple[tuple[str, str], tuple[str, str]]] = []
    for name, body in functions.items():
        events[name, "return"] = []
        here = name, ""
        events[here] = []
        for number, line in enumerate(body.split("\n")):
            debug = _DEBUG.search(line)
            op_id = lines.get(debug[1], 0) if debug else 0
            if label := _LABEL.match(line):
                edges += [(here, (name, label[1]))] * (number == 0)
                events[here := (name, label[1])] = []
            elif callee := next((each for each in functions if each + "(" in line), None):
                edges += [(here, (callee, "")), ((callee, "return"), (name, f" {number}"))]
                events[here := (name, f" {number}")] = []
            elif line.lstrip().startswith("ret "):
                edges.append((here, (name, "return")))
            elif steps := [step for step, pattern in _PATTERNS.items() if pattern.search(line)]:
                events[here] += [(steps[0], op_id)] * (events[here][-1:] != [(steps[0], op_id)])
            else:
                edges += [(here, (name, label)) for label in _TARGET.findall(line)]
    numbers = {key: number for number, key in enumerate(events)}
    successors: list[list[int]] = [[] for _ in events]
    for source, destination in edges:
        successors[numbers[source]].append(numbers[destination])
    return list(map(LlvmBlock, events.values(), successors))
