"""Finds the bank conflicts of a kernel's accesses to shared memory, from its LLVM IR.

An address in shared memory is a function of the thread's id and of values that a whole warp
shares, such as a pipeline's stage. So it is evaluated for the first warp, with those taken as zero.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress

from tilewright.targets.compiler.llir import op_ids
from tilewright.targets.listings import MachineBlock, Unit

Lanes = list[int]

_BANKS, _BANK_BYTES, _PASS_BYTES = 32, 4, 128
_DEFINITION = re.compile(r"^\s*(%[\w.]+) = (?:tail )?(\w+) (.*)", re.M)
_OPERAND = re.compile(r"%[\w.]+|(?<![\w.!#(<\[])-?\d+\b(?! x)|\btrue\b|\bfalse\b|@global_smem")
_THREAD = re.compile(r"sreg\.(?:tid\.x|laneid)|amdgcn\.(?:workitem\.id\.x|mbcnt)")
_POINTER = re.compile(r"ptr addrspace\(3\) (?:\w+ )*(%[\w.]+)")
_TYPE = re.compile(r"(?:<(\d+) x )?(?:i(\d+)|(half|bfloat|float|double|ptr))")
_FLOAT_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}
_PLAIN = re.compile(r"(?:= load|^\s*store) (?:volatile )?(.*)")
_ASSEMBLY = re.compile(r"(?:ld|st)\.shared[\w:]*(?:\.v(\d))?\.b(\d+)")
_PREDICATED = re.compile(r'"@\$.*, i1 (%[\w.]+)\)')
_STORES = re.compile(r"^\s*store |st\.shared|stmatrix|cp\.async")
_MATRICES = re.compile(r"(?:ld|st)matrix\S*?\.x(\d)")
_COPY = re.compile(r"cp\.async\.c[ag]\.shared\.global [^,]*,[^,]*, (\w+)")
_BINARY: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << b % 64,
    **dict.fromkeys(("lshr", "ashr"), lambda a, b: a >> b % 64),
    **dict.fromkeys(("udiv", "sdiv"), lambda a, b: a // (b or 1)),
    **dict.fromkeys(("urem", "srem"), lambda a, b: a % (b or 1)),
}
_PREDICATE = re.compile(r"\b[su]?(eq|ne|lt|gt|le|ge)\b")
_CASTS = ("zext", "sext", "trunc", "freeze", "ptrtoint", "inttoptr", "bitcast")


def conflicts(text: str, blocks: Sequence[MachineBlock], warp_size: int) -> dict[int, float]:
    """Return the passes for each 128 bytes, of each operation for which that is not 1.

    The back end joins neighbouring accesses, so their widths are taken from the machine code.
    """
    values, widths = _Values(text, warp_size), _narrowest(blocks)
    passes, nominal = Counter[int](), Counter[int]()
    for op_id, line in op_ids(text):
        if "addrspace(3)" in line and (access := _access(line, warp_size)):
            pointer, size_bytes, lanes = access
            addresses, stores = values[pointer][:lanes], bool(_STORES.search(line))
            size_bytes = max(size_bytes, widths.get((op_id, stores), 0))
            if any(each % size_bytes for each in addresses):
                continue
            predicate = _PREDICATED.search(line)
            active = values[predicate[1] if predicate else "true"]
            passes[op_id] += sum(_passes(addresses, active, size_bytes))
            nominal[op_id] += any(active) * max(lanes * size_bytes // _PASS_BYTES, 1)
    return {at: passes[at] / nominal[at] for at in +nominal if passes[at] != nominal[at]}


def _narrowest(blocks: Sequence[MachineBlock]) -> dict[tuple[int, bool], int]:
    """The bytes that a lane moves, by operation and by whether it stores."""
    shared = (each for block in blocks for each in block.instructions if each.unit == Unit.SHARED)
    widest_first = sorted(shared, key=lambda each: -each.size_bytes)
    return {(each.op_id, each.stores): each.size_bytes for each in widest_first}


def _access(line: str, warp_size: int) -> tuple[str, int, int] | None:
    """Return the pointer, the bytes that a lane moves, and how many lanes give an address."""
    if not (pointers := _POINTER.findall(line)):
        return None
    if matrices := _MATRICES.search(line):
        return pointers[0], 16, 8 * int(matrices[1])
    if copy := _COPY.search(line):
        return pointers[0], int(copy[1], 0), warp_size
    if assembly := _ASSEMBLY.search(line):
        return pointers[0], int(assembly[1] or 1) * int(assembly[2]) // 8, warp_size
    if plain := _PLAIN.search(line):
        return pointers[-1], _bytes_of(plain[1]), warp_size
    return None


def _passes(addresses: Lanes, active: Lanes, size_bytes: int) -> Iterator[int]:
    """Wide accesses are served in phases of 128 bytes. In each, a bank gives one word a pass.

    A phase takes twice the lanes if neighbours want the same address."""
    span, places = max(size_bytes // _BANK_BYTES, 1), range(len(addresses))
    are_pairs = any(all(addresses[at] == addresses[at ^ by] for at in places) for by in (1, 2))
    lanes = max(_BANKS // span, 1) * (2 if are_pairs and span > 1 else 1)
    for first in places[::lanes]:
        starts = compress(addresses[first : first + lanes], active[first:])
        if words := {start // _BANK_BYTES + offset for start in starts for offset in range(span)}:
            yield max(Counter(word % _BANKS for word in words).values())


def _bytes_of(text: str) -> int:
    """Return the size of the first type in some text."""
    if not (kind := _TYPE.search(text)):
        return 1
    return int(kind[1] or 1) * (max(int(kind[2]) // 8, 1) if kind[2] else _FLOAT_BYTES[kind[3]])


class _Values(dict[str, Lanes]):
    """The integers of a function, by name. Each is evaluated when it is first asked for."""

    def __init__(self, text: str, warp_size: int) -> None:
        self._definitions = {name: rest for name, *rest in _DEFINITION.findall(text)}
        self._warp_size = warp_size

    def __missing__(self, name: str) -> Lanes:
        number = int(name) if name.lstrip("-").isdigit() else int(name == "true")
        self[name] = [number] * self._warp_size
        if name in self._definitions:
            self[name] = list(self._evaluate(*self._definitions[name])) or self[name]
        return self[name]

    def _evaluate(self, kind: str, text: str) -> Iterable[int]:
        """Return nothing for a value that is not followed."""
        names = _OPERAND.findall(text)
        if kind == "call" and _THREAD.search(text):
            return range(self._warp_size)
        if kind in (*_CASTS, "phi") and names:  # A phi's first value is that on entry to its loop.
            is_flag = text.split(",")[0].endswith(" to i1")
            return (each & 1 if is_flag else each for each in self[names[0]])
        if kind == "getelementptr" and len(names) >= 2:
            size = _bytes_of(text)
            return map(lambda base, index: base + index * size, self[names[0]], self[names[-1]])
        if kind == "select" and len(names) == 3:
            return map(lambda flag, a, b: a if flag else b, *map(self.__getitem__, names))
        if kind == "icmp" and len(names) == 2 and (predicate := _PREDICATE.search(text)):
            return map(getattr(operator, predicate[1]), self[names[0]], self[names[1]])
        if kind in _BINARY and len(names) == 2:
            return map(_BINARY[kind], self[names[0]], self[names[1]])
        return ()
