"""Re-exports `tilewright.prover.proof`."""

from tilewright.prover.proof import Proof, prove_call

__all__ = ["Proof", "prove_call"]
