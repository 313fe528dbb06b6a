"""What a launch asks of each part of the GPU, operation by operation."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace

from tilewright import ir
from tilewright.execute.counting import Traffic
from tilewright.perf.caches import LINE_BYTES, SECTOR_BYTES, Misses
from tilewright.perf.flow import Loop
from tilewright.perf.operations import Operations
from tilewright.perf.requests import ThreadAccess
from tilewright.perf.sampling import Sample
from tilewright.targets.listings import Instruction, Listing, Unit

_REPEATED = 0.6
_OF_REQUESTS = ("requests", "lanes", "addresses", "sectors", "lines", "fewest_sectors")
_PIPES = {
    Unit.FLOAT: "floats",
    Unit.MULTIPLY: "multiplies",
    Unit.INTEGER: "integers",
    Unit.SPECIAL: "specials",
    Unit.DOUBLE: "doubles",
    Unit.SHUFFLE: "shuffles",
    Unit.BARRIER: "barriers",
    Unit.FENCE: "fences",
}


@dataclass(slots=True, kw_only=True)
class Usage:
    """Amounts that add up, over operations and over programs. Instructions are those of warps.

    Flops are scaled to those of 16-bit floats that take as long. A pass moves up to 128 bytes
    through shared memory or L1, and `conflicts` are further passes that banks cause.
    `operand_passes` feed the matrix units. Sectors and lines are those that go to or from L2.
    """

    instructions: float = 0
    floats: float = 0
    multiplies: float = 0
    integers: float = 0
    specials: float = 0
    doubles: float = 0
    shuffles: float = 0
    barriers: float = 0
    fences: float = 0
    warp_flops: float = 0
    group_flops: float = 0
    shared_passes: float = 0
    conflicts: float = 0
    operand_passes: float = 0
    copy_passes: float = 0
    spill_passes: float = 0
    spill_misses: float = 0
    requests: float = 0
    global_passes: float = 0
    copied_lines: float = 0
    read_sectors: float = 0
    read_lines: float = 0
    merged_sectors: float = 0
    partial_sectors: float = 0
    hottest_lines: float = 0
    written_sectors: float = 0
    written_lines: float = 0
    atomic_sectors: float = 0
    hottest_sectors: float = 0
    dram_read_bytes: float = 0
    dram_written_bytes: float = 0
    partly_read_lines: float = 0
    partly_written_lines: float = 0
    early_fills: float = 0

    @classmethod
    def total(cls, parts: Iterable["Usage"], scale: float = 1.0) -> "Usage":
        parts = list(parts)
        return cls(**{name: scale * sum(getattr(it, name) for it in parts) for name in AMOUNTS})

    def add(
        self, instruction: Instruction, issued: float, warps: int, listing: Listing, warp_size: int
    ) -> None:
        """Count an instruction of a partition with so many `warps`, but for its global traffic."""
        unit, size_bytes = instruction.unit, instruction.size_bytes
        self.instructions += issued
        ratio = listing.conflicts.get(instruction.op_id, 1)
        passes = issued * max(size_bytes * warp_size / LINE_BYTES, 1)
        if name := _PIPES.get(unit):
            setattr(self, name, getattr(self, name) + issued)
        elif unit == Unit.COPY:
            self.copy_passes += passes * ratio
        elif unit == Unit.SHARED:
            self.shared_passes += passes * min(ratio, 1)
            self.conflicts += passes * max(ratio - 1, 0)
        elif unit == Unit.LOCAL:
            self.spill_passes += passes
        elif unit == Unit.MATRIX:
            self.warp_flops += issued * instruction.flops
        elif unit == Unit.GROUP_MATRIX:
            self.group_flops += issued * instruction.flops
            self.operand_passes += issued * size_bytes / LINE_BYTES
        elif unit == Unit.BLOCK_MATRIX:
            self.group_flops += issued * instruction.flops / warps


AMOUNTS = tuple(each.name for each in fields(Usage))


def without_repeats(kernel: Loop, sample: Sample, accesses: Mapping[int, ThreadAccess]) -> Sample:
    """The compiler keeps one of the loads that a thread makes of one address, and hoists a load out
    of a loop that does not move it. Then the code issues far fewer than the layout has."""
    issued, traffic = defaultdict[int, float](float), dict(sample.traffic)
    for block in kernel.walk():
        for each in block.instructions:
            issued[each.op_id] += (each.unit == Unit.LOAD) * block.runs * sample.grid_size
    for op_id, access in accesses.items():
        own = traffic.get(op_id, Traffic())
        if 0 < (share := issued[op_id] / max(own.runs * access.instructions, 1)) < _REPEATED:
            traffic[op_id] = replace(own, **{it: share * getattr(own, it) for it in _OF_REQUESTS})
    return replace(sample, traffic=traffic)


def by_operation(
    kernel: Loop,
    listing: Listing,
    sample: Sample,
    operations: Operations,
    accesses: Mapping[int, ThreadAccess],
    warps: int,
    warp_size: int,
) -> dict[int, Usage]:
    """Return each operation's usage over the whole grid. The default partition has `warps`."""
    usages: defaultdict[int, Usage] = defaultdict(Usage)
    blocks = sample.grid_size * listing.build.cluster_size
    for block in kernel.walk():
        crew = partition_of(block.instructions, listing)[1] or warps
        for instruction, count in Counter(block.instructions).items():
            issued = count * block.runs * crew * blocks
            usages[instruction.op_id].add(instruction, issued, crew, listing, warp_size)
    # The compiler has dropped the accesses that it gave neither to threads nor to TMA.
    for op_id in sample.traffic.keys() & (accesses.keys() | bulk_accesses(listing)):
        effect, misses = operations.accesses[op_id].effect, sample.misses.get(op_id, Misses())
        _add_traffic(usages[op_id], effect, accesses.get(op_id), sample.traffic[op_id], misses)
    _add_fills(usages, sample, operations)
    return dict(usages)


def partition_of(instructions: Iterable[Instruction], listing: Listing) -> tuple[int, int]:
    """Return the number and the warps of the partition that runs a block, or zeros by default."""
    if not listing.partitions:
        return 0, 0
    votes = Counter(listing.partitions.get(each.op_id, (0, 0)) for each in instructions)
    default = votes.pop((0, 0), 0)
    # An operation that several partitions have is in nobody's name.
    return next((it for it, count in votes.most_common(1) if 8 * count > default), (0, 0))


def bulk_accesses(listing: Listing) -> set[int]:
    """The accesses that were compiled, and for which no thread has an address."""
    return {op_id for op_id, layout in listing.layouts.items() if layout is None}


def _add_traffic(
    usage: Usage, effect: ir.Effect, access: ThreadAccess | None, traffic: Traffic, misses: Misses
) -> None:
    touched = traffic.touched_sectors
    sectors, lines = (
        (traffic.sectors, traffic.lines) if access else (touched, traffic.touched_lines)
    )
    usage.requests = traffic.requests
    if access and access.unit == Unit.COPY:
        usage.copied_lines = lines
    elif access:
        usage.global_passes = max(lines, traffic.lanes * access.lane_bytes / LINE_BYTES)
    else:
        usage.operand_passes += traffic.bytes / LINE_BYTES
    if ir.Effect.ATOMIC in effect and ir.Effect.WRITE in effect:
        # Lanes that update one word take turns.
        usage.atomic_sectors = sectors * max(traffic.lanes / max(traffic.addresses, 1), 1)
        usage.written_lines, hottest = lines, traffic.hottest / max(touched, 1)
        usage.hottest_sectors, usage.hottest_lines = hottest * usage.atomic_sectors, hottest * lines
    elif ir.Effect.WRITE in effect:
        usage.written_sectors, usage.written_lines = sectors, lines
        partial = min(max(2 * (1 - traffic.bytes / SECTOR_BYTES / max(touched, 1)), 0), 1)
        usage.partial_sectors = partial * touched
        usage.early_fills = partial * touched * misses.new_sectors
    else:
        is_cached = access and not access.skips_l1
        share = min(misses.l1 * touched / max(sectors, 1), 1) if is_cached else 1
        usage.read_sectors, usage.read_lines = share * sectors, share * lines
        usage.merged_sectors = misses.merged * usage.read_sectors
    usage.dram_read_bytes = misses.dram_reads * touched * SECTOR_BYTES
    usage.dram_written_bytes = misses.dram_writes * touched * SECTOR_BYTES
    moved = max(usage.dram_read_bytes, usage.dram_written_bytes)
    partly = max(misses.new_lines * touched - moved / LINE_BYTES, 0)
    setattr(
        usage, "partly_written_lines" if ir.Effect.WRITE in effect else "partly_read_lines", partly
    )


def _add_fills(usages: Mapping[int, Usage], sample: Sample, operations: Operations) -> None:
    """L2 reads the rest of a sector that is only partly written. Stores may share sectors, so the
    gaps are estimated over all of them."""
    stores = [at for at in usages if usages[at].written_sectors]
    if written := sum(usages[at].dram_written_bytes for at in stores):
        gaps = max(1 - sum(sample.traffic[at].bytes for at in stores) / written, 0)
        for at in stores:
            usages[at].dram_read_bytes += min(2 * gaps, 1) * usages[at].dram_written_bytes
