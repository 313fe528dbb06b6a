"""Each fault is found at its line, and the closest correct kernel is clean."""

import pytest


def expect(kind, faulty):
    return f"# error: {kind}" if faulty else ""


@pytest.mark.parametrize(
    ("view", "faulty"),
    [
        ("x[64:128, :]", False),
        ("x[65:129, :]", True),
        ("x[nl.ds(128, 64), :]", True),
        ("x[-64:, :]", False),
        ("x.ap([[64, 64], [1, 64]], offset=64 * 64)", False),
        ("x.ap([[64, 64], [1, 64]], offset=64 * 64 + 1)", True),
        ("x.ap([[-64, 64], [1, 64]], offset=63 * 64)", False),
        ("x.ap([[-64, 64], [1, 64]], offset=62 * 64)", True),
        ("t.ap([[64, 64], [1, 64]], offset=64 * 64)", False),
        ("t.ap([[64, 64], [1, 64]], offset=65 * 64)", True),
        ("t.ap([[64, 64], [1, 64]], offset=1)", True),  # In the tile, but past a partition's end.
    ],
)
def test_a_view_must_stay_inside_its_tensor(body, view, faulty):
    body(f"nisa.dma_copy(t[:64], {view})  {expect('out-of-bounds', faulty)}").is_as_expected()


def test_a_store_past_the_end_is_not_also_an_unwritten_output(nki_script):
    nki_script("""
        @nki.jit
        def kernel(x):
            out = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
            for row in range(0, x.shape[0], 128):
                out[row : row + 128] = nl.zeros((128, 4), x.dtype)  # error: out-of-bounds
            return out
        kernel(np.zeros((200, 4), np.float32))
    """).is_as_expected()


@pytest.mark.parametrize(("mode", "faulty"), [("error", True), ("skip", False)])
def test_a_gather_may_leave_the_tensor_only_if_it_skips(body, mode, faulty):
    checked = body(f"""
        rows = nl.ndarray((128, 1), nl.int32)
        nisa.iota(rows, [[0, 1]], offset=0, channel_multiplier=2)
        source = x.vector_select(0, rows)
        nisa.dma_copy(t, source, oob_mode=nisa.oob_mode.{mode})  {expect("out-of-bounds", faulty)}
    """).is_as_expected()
    x, y = checked.names["x"], checked.names["y"]
    assert (y[:64] == x[::2]).all() and (y[64:] == (0 if faulty else x[64:])).all()


@pytest.mark.parametrize(("kept", "faulty"), [(32, False), (33, True)])
def test_garbage_may_be_computed_on_but_not_returned(body, kept, faulty):
    body(f"""
        u = nl.ndarray((128, 64), nl.float32)
        nisa.memset(u[:, :32], 1.0)
        nisa.tensor_tensor(t, t, u, nl.add)  {expect("uninitialized", faulty)}
        t = nl.exp(t)[:, :{kept}]
    """).is_as_expected()


@pytest.mark.parametrize(
    "use",
    [
        "nisa.tensor_reduce(t[:, 0], nl.add, u, axis=1)",
        "p = nl.matmul(u, t, transpose_x=True)\nt = nl.copy(p)",
        "p = nl.transpose(u)\nt = nl.copy(p)",
        "nisa.dma_copy(x[:, :2], u)",
        "nisa.dma_copy(t[:, :2], x.ap([[64, 128], [1, 2]], vector_offset=u.view(nl.int32)))",
    ],
)
def test_one_unwritten_element_taints_an_output_or_an_address(body, use):
    start = "u = nl.ndarray((128, 2), nl.float32)\nnisa.memset(u[:, 0], 0.0)\n"
    start += "nisa.memset(u[:127, 1], 0.0)\n"
    read, _, rest = use.partition("\n")
    body(f"{start}{read}  # error: uninitialized\n{rest}").is_as_expected()


def test_an_output_whose_tail_is_never_written_is_located(nki_script):
    checked = nki_script("""
        @nki.jit
        def kernel(x):
            out = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)  # error: uninitialized
            for i in range(x.shape[0] // 128):
                nl.store(out[nl.ds(i * 128, 128)], nl.load(x[nl.ds(i * 128, 128)]))
            return out
        kernel(np.zeros((200, 4), np.float32))
    """).is_as_expected()
    assert "288 of its 800 elements never written, from [128, 0] to [199, 3]" in str(checked.report)


@pytest.mark.parametrize(
    ("target", "first", "accumulate", "faulty"),
    [
        ("trn3", "", True, True),
        ("trn2", "", None, False),
        ("trn2", "nisa.nc_matmul(p, t, t)", True, False),
        ("trn2", "nisa.memset(p, 0.0)", True, True),
        ("trn2", "nisa.memset(p, 0.0)", None, False),
        ("trn2", "nisa.memset(p, 1.0)", None, True),
        ("trn3", "nisa.memset(p, 1.0)", True, False),
    ],
)
def test_a_matmul_adds_only_onto_what_the_chip_allows(body, target, first, accumulate, faulty):
    text = f"""
        p = nl.ndarray((64, 64), nl.float32, nl.psum)
        {first}
        nisa.nc_matmul(p, t, t, accumulate={accumulate})  {expect("uninitialized", faulty)}
    """
    body(text, target).is_as_expected()


@pytest.mark.parametrize("over", [0, 1])
@pytest.mark.parametrize(
    ("target", "tile"),
    [
        ("trn2", "(128 + {over}, 1), nl.int8"),
        ("trn1", "(128, 192 * 1024 + {over}), nl.int8"),
        ("trn2", "(1, 224 * 1024 + {over}), nl.int8"),
        ("trn3", "(1, 256 * 1024 + {over}), nl.int8"),
        ("trn3", "(128, 8 * 512 + {over}), nl.float32, nl.psum"),
        ("trn2", "(32, 4), nl.int8, address=(96, 224 * 1024 - 4 + {over})"),
        ("trn2", "(32, 4), nl.int8, address=(96 + {over}, 0)"),
    ],
)
def test_a_tile_may_fill_its_memory_but_not_exceed_it(nki_script, target, tile, over):
    text = f"""
        @nki.jit
        def kernel(n):
            nisa.memset(nl.ndarray({tile.format(over=over)}), 0)  {expect("resources", over)}
        kernel(1)
    """
    nki_script(text, target).is_as_expected()


def test_a_huge_tile_is_refused_without_being_allocated(body):
    body("nl.zeros((10**6, 10**6), nl.float32)  # error: resources").is_as_expected()


@pytest.mark.parametrize(
    ("count", "read_later", "faulty"), [(8, True, False), (9, True, True), (9, False, False)]
)
def test_only_tiles_in_use_at_once_add_up(body, count, read_later, faulty):
    body(f"""
        banks = []
        for i in range({count}):
            banks.append(nl.zeros((128, 512), nl.float32, nl.psum))  {expect("resources", faulty)}
        for bank in banks if {read_later} else []:
            nisa.tensor_copy(t, bank[:, :64])
    """).is_as_expected()


@pytest.mark.parametrize(
    ("target", "stationary", "moving", "faulty"),
    [
        ("trn2", 128, 512, False),
        ("trn2", 128, 513, True),
        ("trn1", 128, 513, True),
        ("trn3", 128, 4096, False),
        ("trn3", 129, 1, True),
    ],
)
def test_a_matmul_has_its_chips_tile_limits(body, target, stationary, moving, faulty):
    text = f"""
        a, b = nl.ones((8, {stationary}), nl.bfloat16), nl.ones((8, {moving}), nl.bfloat16)
        nl.matmul(a, b, transpose_x=True)  {expect("resources", faulty)}
    """
    body(text, target).is_as_expected()


def test_every_chip_is_simulated_with_its_own_branches(body):
    text = """
        if nisa.get_nc_version() < nisa.nc_version.gen3:
            assert False  # error: compile
        nisa.memset(nl.ndarray((1, 250 * 1024), nl.int8), 0)  # error: resources
    """
    report = body(text, "trn3,trn2,trn1").is_as_expected().report
    assert "but trn2 has 229,376" in str(report) and "this happens on trn1" in str(report)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("nisa.dma_copy(t, p)", "`src` is in PSUM, but must be in SBUF or HBM"),
        ("nisa.tensor_copy(t, x)", "`src` is in HBM"),
        ("nisa.dma_copy(t, x[:64])", "equal element counts"),
        ("nisa.tensor_tensor(t, p, p, nl.add)", "both in PSUM"),
        ("nisa.tensor_tensor(t, t, t[:, :1], nl.add)", "`data2` has shape [128, 1]"),
        ("nisa.tensor_copy(t[:64], t[::2])", "has step 128"),
        ("nisa.tensor_reduce(t[0], nl.add, t, axis=0)", "never axis 0"),
        ("nisa.nc_matmul(t[:64], t, t)", "`dst` is in SBUF, but must be in PSUM"),
        ("nisa.nc_matmul(p[:64], t.view(nl.int32), t)", "cannot multiply int32"),
        ("nisa.nc_matmul(p[:64], nl.copy(t, dtype=nl.bfloat16), t)", "both must be"),
        ("nl.matmul(t[:8], t[:9], transpose_x=True)", "contracts over 8"),
        ("nisa.tensor_copy(t, t, speed=3)", "unexpected keyword argument 'speed'"),
        ("nl.ndarray((4, 4), nl.int8, buffer='sbuf')", "not 'sbuf'"),
        ("nl.ndarray((4, 4), np.float64)", "no dtype float64"),
        ("t[:, :32].reshape((64, 64))", "cannot be reshaped"),
        ("return nl.zeros((1, 1), nl.int8, nl.hbm)", "must be in `nl.shared_hbm`"),
    ],
)
def test_an_instructions_rules_are_compile_errors(body, line, words):
    checked = body(f"p = nl.zeros((128, 64), nl.float32, nl.psum)\n{line}  # error: compile")
    assert words in checked.is_as_expected().report.findings[0].message


def test_a_core_that_waits_alone_is_a_hang(body):
    text = "if nl.program_id() == 1:\n    nisa.core_barrier(x, (0, 1))  # error: hang"
    body(text, grid="[2]").is_as_expected()


@pytest.mark.parametrize("step", ["pass", "nisa.dma_copy(x, t)"])
@pytest.mark.parametrize("grid", ["", "[2]"])
def test_an_endless_loop_is_stopped(body, step, grid):
    body(f"while x.ndim: {step}  # error: hang", grid=grid, hang_seconds=0.1).is_as_expected()


def test_trn1_cannot_launch_on_two_cores(body):
    assert [each.kind for each in body("", "trn1", grid="[2]").report.findings] == ["grid"]


@pytest.mark.parametrize("line", ["nisa.max8(t[:, :8], t)", "t = nl.softmax(t)", "t.indirect(t)"])
def test_what_the_simulator_lacks_is_unchecked(body, line):
    report = body(line).report
    assert (report.exit_status, report.findings) == (3, [])
    assert "the simulator lacks" in report.unchecked[0].reason


def test_checking_goes_on_past_an_unknown_instruction_without_blaming_its_output(body):
    checked = body("""
        t = nl.ndarray((128, 8), nl.float32)
        nisa.max8(t, nl.load(x))
        x[128]  # error: out-of-bounds
    """)
    assert checked.found == checked.expected and len(checked.report.unchecked) == 1
