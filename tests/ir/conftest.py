import pytest
from triton._C.libtriton import ir as bindings
from triton._C.libtriton import passes
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

from tilewright import ir


@pytest.fixture
def parse_kernel():
    """`parse_kernel(kernel, "*fp32", "i32")` gives a kernel's inlined TTIR for these types."""

    def parse(kernel, *types):
        backend = make_backend(GPUTarget("cuda", 90, 32))
        options, context = backend.parse_options({"enable_fp_fusion": True}), bindings.context()
        bindings.load_dialects(context)
        backend.load_dialects(context)
        source = ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)))
        codegen = backend.get_codegen_implementation(options)
        module = source.make_ir(backend.target, options, codegen, backend.get_module_map(), context)
        manager = bindings.pass_manager(context)
        passes.common.add_inliner(manager)
        passes.common.add_symbol_dce(manager)
        manager.run(module, "inline")
        # A module that fails verification is printed in the generic form.
        module.set_attr("generic", bindings.builder(context).get_unit_attr())
        return ir.parse(module.str())

    return parse
