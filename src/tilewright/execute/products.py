"""Multiplies whole matrices with the executor's `dot`, so that they get a kernel's bits."""

from collections.abc import Sequence

from tilewright.execute import abi, driver, library


def multiply(
    a: Sequence[int], b: Sequence[int], out: int, sizes: Sequence[int], threads: int | None = None
) -> None:
    """Write `a @ b`, in fp32, to the contiguous memory at `out`.

    A factor is its address, and the strides in bytes of its batch, rows and columns. `sizes` are
    the batch, M, N and K, and none is 0.
    """
    product = abi.structs.Product(abi.structs.Factor(*a), abi.structs.Factor(*b), out, *sizes)
    with driver.lock:
        if not library.load().tw_multiply(product, threads or -driver.CORES):
            raise MemoryError("there is no memory left for a matrix product")
