"""Whether the tiles that a core used fit into its SBUF and PSUM."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from tilewright.engine.chips import Chip
from tilewright.engine.simulator import stacks
from tilewright.engine.simulator.errors import CoreStopped
from tilewright.engine.simulator.run import ChipRun, Core
from tilewright.engine.simulator.storage import MemoryRegion, NkiAllocation
from tilewright.finding import Related

_MAX_RELATED = 3
_MAX_SIMULATED_BYTES = 2**28
_SMALLER = "work through the data in smaller tiles"


def partition_bytes(chip: Chip, region: MemoryRegion) -> int:
    psum_bytes = chip.psum_banks * chip.psum_bank_bytes
    return chip.sbuf_bytes_per_partition if region is MemoryRegion.sbuf else psum_bytes


def fit_error(tile: NkiAllocation, chip: Chip) -> str | None:
    """Say why a tile does not fit even into an empty memory, or return None if it does."""
    first_row, first_byte = tile.address or (0, 0)
    rows, end = first_row + tile.rows, first_byte + tile.row_bytes
    room = partition_bytes(chip, tile.region)
    if min(first_row, first_byte) < 0:
        return f"{tile} has the negative address {tile.address}"
    if rows > chip.max_partitions:
        return f"{tile} needs {rows:,} partitions, but {chip.name} has {chip.max_partitions}"
    if end > room:
        verb = "ends at byte" if first_byte else "needs"
        unit = "of" if first_byte else "bytes of"
        return f"{tile} {verb} {end:,} {unit} each partition, but {chip.name} has {room:,}"
    return None


def stop_if_huge(tile: NkiAllocation, run: ChipRun) -> None:
    """A tile that does not fit is still simulated, unless it could exhaust the host's memory."""
    if tile.rows * tile.row_bytes > _MAX_SIMULATED_BYTES and (problem := fit_error(tile, run.chip)):
        run.fatal = run.report("resources", problem, help=_SMALLER)
        raise CoreStopped


def check(core: Core) -> None:
    movable: defaultdict[MemoryRegion, list[NkiAllocation]] = defaultdict(list)
    for tile in core.first_use:
        if problem := fit_error(tile, core.run.chip):
            help = "move it" if tile.address else _SMALLER
            core.run.report("resources", problem, at=tile.stack, help=help)
        elif tile.address is None:
            movable[tile.region].append(tile)
    for region, tiles in movable.items():
        _check_peak(core, region, tiles)


def _check_peak(core: Core, region: MemoryRegion, tiles: Sequence[NkiAllocation]) -> None:
    """Check the peak size of the live tiles. A tile is live from its first use to its last.

    The sum assumes the best packing, with short tiles stacked by quadrants. So no allocator can do
    with less, though a real one may need more.
    """
    chip, first_use, last_use = core.run.chip, core.first_use, core.last_use
    room = partition_bytes(chip, region)

    def share(tile: NkiAllocation) -> float:
        quadrants = -(-tile.rows // chip.quadrant_partitions)
        return tile.row_bytes * quadrants * chip.quadrant_partitions / chip.max_partitions

    events = [(first_use[tile], False, tile) for tile in tiles]
    events += [(last_use[tile], True, tile) for tile in tiles]
    events.sort(key=lambda event: event[:2])
    used = list(accumulate(-share(tile) if leaves else share(tile) for _, leaves, tile in events))
    if max(used) <= room:
        return
    now, _, culprit = next(event for event, size in zip(events, used, strict=True) if size > room)
    lines: defaultdict[stacks.Stack, float] = defaultdict(float)
    for tile in tiles:
        if first_use[tile] <= now <= last_use[tile]:
            lines[tile.stack[:1]] += share(tile)
    lines.pop(culprit.stack[:1])
    largest = sorted(lines, key=lines.__getitem__, reverse=True)[:_MAX_RELATED]
    core.run.report(
        "resources",
        f"the tiles in use at once need {max(used):,.0f} bytes of each {region.title} partition, "
        f"but {chip.name} has {room:,}",
        at=culprit.stack,
        related=[
            Related(frame, f"holds {lines[line]:,.0f} bytes at that time")
            for line in largest
            for frame in stacks.frames(line)
        ],
        help="use smaller tiles, or finish with one before the next is filled",
    )
