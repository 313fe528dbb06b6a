"""Turns a simplified kernel into LLVM IR with the checks inside."""
