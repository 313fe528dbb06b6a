"""The host's part of a product on Trainium, whose engines have no 64-bit integers."""

import numpy as np
from numpy.typing import NDArray

# A coefficient grows by less than 2**18 per step of the inner dimension, and must fit in int32.
_SPAN = 2**13


def matmul(a: NDArray[np.int32], b: NDArray[np.int32]) -> NDArray[np.int64]:
    # Imported late, because it imports the toolchain, which then reads its target.
    from tilewright.engine.member.nki_kernel import limb_coefficients

    total = np.zeros((len(a), b.shape[1]), np.int64)
    for start in range(0, len(b), _SPAN):
        span = slice(start, start + _SPAN)
        coefficients = limb_coefficients(a[:, span].T.copy(), b[span].copy())
        for place, coefficient in enumerate(np.asarray(coefficients)):
            total += coefficient.astype(np.int64) << 8 * place
    return total
