"""Registers, and the instructions that synchronize the two cores of a launch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.engine.simulator.access import Values, indices, read, write
from tilewright.engine.simulator.errors import Rejected
from tilewright.engine.simulator.isa.constants import nc_version
from tilewright.engine.simulator.isa.instruction import (
    INSTRUCTIONS,
    SBUF,
    check_memory,
    instruction,
)
from tilewright.engine.simulator.run import core, require
from tilewright.engine.simulator.tensor import NkiView, VirtualRegister


def get_nc_version() -> nc_version:
    return nc_version(core().run.chip.generation)


def register_alloc(x: int | None = None) -> VirtualRegister:
    return VirtualRegister(int(x or 0))


INSTRUCTIONS.update(get_nc_version=get_nc_version, register_alloc=register_alloc)


@instruction
def register_move(dst: VirtualRegister, src: VirtualRegister) -> None:
    dst.value = int(src)


@instruction
def register_load(dst: VirtualRegister, src: NkiView) -> None:
    dst.value = int(indices(src)[0])


@instruction
def register_store(dst: NkiView, src: VirtualRegister) -> None:
    write(dst, Values(np.array([int(src)]).astype(dst.dtype.numpy)))


@instruction
def core_barrier(data: NkiView, cores: Sequence[int], engine: Any = None) -> None:
    here = core()
    _check_ranks(*cores)
    here.barriers += 1
    here.wait_until(
        lambda: all(here.run.cores[rank].barriers >= here.barriers for rank in cores),
        "the other core to reach this barrier",
    )


@instruction
def sendrecv(
    src: NkiView,
    dst: NkiView,
    send_to_rank: int,
    recv_from_rank: int,
    pipe_id: int,
    dma_engine: Any = None,
) -> None:
    here = core()
    check_memory(SBUF, src=src, dst=dst)
    _check_ranks(send_to_rank, recv_from_rank)
    require(src.dtype == dst.dtype, f"`sendrecv` cannot convert {src.dtype} to {dst.dtype}")
    here.run.mailboxes[here.index, send_to_rank, pipe_id].append(read(src))
    inbox = here.run.mailboxes[recv_from_rank, here.index, pipe_id]
    here.wait_until(lambda: inbox, f"core {recv_from_rank} to send on pipe {pipe_id}")
    write(dst, inbox.popleft())


def _check_ranks(*ranks: int) -> None:
    count = len(core().run.cores)
    for rank in ranks:
        if not 0 <= rank < count:
            raise Rejected(f"there is no core {rank} in a launch on {count}; `kernel[2]` has two")
