"""Makes a `Listing` from a compile in which each line number is an operation's id."""

import re
from collections.abc import Collection
from typing import Any

from tilewright.targets.builds import Build
from tilewright.targets.compiler import banks, branches, gcn, layouts, ptx, sass
from tilewright.targets.gpus import Target
from tilewright.targets.listings import BY_THREADS, Instruction, Listing, MachineBlock, Unit

_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.S)
_LOCATION = re.compile(r"^\s*\.loc\b.*\n", re.M)


class Reader:
    """Takes each stage's output in turn, for a program of so many `threads`."""

    def __init__(self, target: Target, threads: int) -> None:
        self._target, self._threads = target, threads
        self._outputs: dict[str, Any] = {}

    def take(self, stage: str, output: Any) -> Any:
        """Return what the next stage should get."""
        if stage == "ttgir":  # The next stage changes the module in place.
            self._layouts, self._writers = layouts.of_accesses(output, self._threads)
            self._partitions = layouts.partitions(output.str())
        elif stage == "ptx":  # Newer LLVMs count the lines of inline assembly as lines of source.
            output = _INLINE_ASSEMBLY.sub(lambda found: _LOCATION.sub("", found[0]), output)
        self._outputs[stage] = output
        return output

    def listing(self, build: Build) -> Listing:
        outputs, target = self._outputs, self._target
        if build.registers is None:
            return Listing(build=build)
        if target.backend == "cuda":
            products = [(op_id, each) for (_, op_id), each in ptx.instructions(outputs["ptx"])]
            runs = sass.runs(sass.disassemble(outputs["cubin"]), products)
        else:
            runs = gcn.runs(outputs["amdgcn"], target)
        by_threads = [op_id for op_id, layout in self._layouts.items() if layout]
        blocks = _with_strays_claimed(branches.blocks(runs), by_threads, self._writers)
        return Listing(
            build=build,
            blocks=blocks,
            layouts=self._layouts,
            conflicts=banks.conflicts(outputs["llir"], blocks, target.warp_size),
            partitions=self._partitions,
        )


def _with_strays_claimed(
    blocks: list[MachineBlock], accesses: Collection[int], writers: Collection[int]
) -> list[MachineBlock]:
    """The optimizer may give an access the line of its neighbour. If the code has an access that is
    no operation's, and an operation has none, the nearest of the same kind are paired."""
    emitted = {it.op_id for block in blocks for it in block.instructions if it.unit in BY_THREADS}
    orphans = sorted(set(accesses) - emitted)
    if not orphans or emitted <= set(accesses):
        return blocks

    def claimed(each: Instruction) -> Instruction:
        if each.unit not in BY_THREADS or each.op_id in accesses:
            return each
        writes = each.unit in (Unit.STORE, Unit.ATOMIC)
        owner = min(orphans, key=lambda at: ((at in writers) != writes, abs(at - each.op_id)))
        return each._replace(op_id=owner)

    return [MachineBlock([*map(claimed, each.instructions)], each.successors) for each in blocks]
