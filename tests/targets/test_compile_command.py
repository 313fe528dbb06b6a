SCRIPT = """
    import torch, triton, triton.language as tl

    @triton.jit
    def product(a, n):
        rows, k = tl.arange(0, 64), tl.arange(0, 128)
        total = tl.zeros((64, 64), tl.float32)
        for start in range(0, n, 128):
            left = tl.load(a + rows[:, None] * n + (start + k)[None, :])
            total = tl.dot(left, tl.load(a + (start + k)[:, None] * n + rows[None, :]), total)
        tl.store(a + rows[:, None] * n + rows[None, :] + n * n, total)

    product[(1,)](torch.ones(128, 128, dtype=torch.half, device="cuda"), 128, num_stages=5)
"""


def test_the_table_has_a_row_for_each_target_and_only_its_own_kinds_count(project, command):
    ran = command("compile", "--target", "h100,sm_86", project("script.py", SCRIPT))
    _, fitting, too_big, _, title, _, first, second = ran.out.strip().splitlines()
    assert fitting.split() == ["sm_90", "1", "of", "1", "-"]
    assert too_big.split() == ["sm_86", "0", "of", "1", "too", "big:", "product"]
    assert "the nearest config that fits" in ran.err and "`num_stages=4`" in ran.err
    assert title == "product (script.py:5) with num_warps=4, num_stages=5"
    assert first.split()[:5] == ["sm_90", "fits", str(5 * 32768), "/", "232448"]
    # Shared memory leaves room for one program: 4 warps of 64.
    assert first.split()[6:8] == ["0", "6%"] and "line 10: wgmma" in first
    assert second.split()[:6] == ["sm_86", "too", "big", str(4 * 32768), "/", "101376"]
    assert ran.status == 1
    assert "error[resources]" in ran.err and "out-of-bounds" not in ran.err


def test_an_interpreter_that_is_not_there_is_a_wrong_call(project, command):
    ran = command("compile", "--python", "absent/python", project("script.py", "print('ran')"))
    assert (ran.status, ran.out) == (2, "") and "absent/python" in ran.err


def test_a_check_that_does_not_compile_says_so(project, command):
    script = SCRIPT.replace("128, 128, dtype", "256, 128, dtype")
    ran = command("check", "--no-compile", "--target", "sm_86", project("script.py", script))
    assert ran.status == 0 and "not compiled" in ran.err
