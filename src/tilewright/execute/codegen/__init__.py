"""Turns a simplified kernel into LLVM IR with the checks inside."""

from tilewright.execute.codegen.kernel import generate, supported_operations

__all__ = ["generate", "supported_operations"]
