"""Findings are shown as they come, and they outlive failures, signals and crashes."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.finding import Finding, Frame
from tilewright.report import Files, Report, Terminal, progress

TESTS = Path(__file__).parents[1]
HEAD = f"""import json, os, sys, time
sys.path.append({str(TESTS)!r})
from checker.doubling import *
"""
FILES = ("--json", "r.json", "--sarif", "r.sarif", "--html", "r.html")


@pytest.fixture
def check(command, project):
    def run(body, *flags):
        return command("check", "--no-compile", *flags, project("script.py", HEAD, body).name)

    return run


def stored():
    return json.loads(Path("r.json").read_text())


def start(*words):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-m", *map(str, words)], **pipes)


def test_a_finding_is_printed_when_it_is_found_and_only_then(check):
    err = check("run(unmasked); print('later', file=sys.stderr); run(unmasked)").err
    before, after = err.split("later\n")
    assert "error[out-of-bounds]" in before and "[out-of-bounds]" not in after
    assert "24 elements are at fault" in after and "\r" not in err


def test_a_compile_error_that_is_caught_is_a_warning_from_the_next_launch_on(check):
    body = "try: run(broken)\nexcept Exception: run(double)\nprint('later', file=sys.stderr)"
    before, after = check(body).err.split("later\n")
    assert "warning[compile]" in before and "[compile]" not in after


def test_the_compilers_finding_comes_while_the_script_still_runs(command, project):
    body = """
        x = torch.ones(16, device="cuda")
        double[(1,)](x, x, 16, num_warps=64)
        for _ in range(6000):
            if json.load(open("r.json"))["findings"]:
                sys.exit()
            time.sleep(0.05)
        sys.exit("it never came")
    """
    ran = command("check", "--json", "r.json", project("script.py", HEAD, body))
    assert (ran.err.count("error[resources]"), stored()["failure"]) == (1, None)


def test_the_files_are_never_stale_so_a_crash_leaves_the_findings_so_far(check, project):
    for name in FILES[1::2]:
        project(name, "the last run's")
    body = """
        def now(): return [open(f"r.{form}").read() for form in ("json", "sarif", "html")]
        assert not any("the last run's" in text or "out-of-bounds" in text for text in now())
        run(unmasked)
        assert all("out-of-bounds" in text and "interrupted" in text for text in now())
        assert json.loads(now()[0])["interrupted"]
    """
    check(body, *FILES)
    assert (stored()["failure"], stored()["interrupted"]) == (None, False)
    assert not list(Path().glob(".tilewright*"))


def test_a_report_on_a_pipe_is_written_once(check):
    reading, writing = os.pipe()
    check("run(unmasked)", "--json", f"/dev/fd/{writing}")
    os.close(writing)
    with open(reading) as pipe:
        assert json.load(pipe)["launches"] == 1


@pytest.mark.parametrize(
    ("name", "key"), [("compile", "builds"), ("profile", "profiles"), ("prove", "proofs")]
)
def test_a_reader_that_leaves_early_costs_neither_the_file_nor_the_status(
    command, project, monkeypatch, name, key
):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe, monkeypatch.context() as context:
        context.setattr(sys, "stdout", pipe)
        ran = command(name, "--json", "r.json", project("script.py", HEAD, "run(double)"))
    assert (ran.status, stored()["interrupted"], len(stored()[key])) == (0, False, 1)


@pytest.mark.parametrize("body", ["run(overread); 1 / 0", "sys.exit(2)", "pass"])
def test_a_run_that_fails_or_launches_nothing_keeps_the_baseline(check, body):
    check("run(unmasked)", "--write-baseline", "known.json")
    before = Path("known.json").read_text()
    ran = check(body, "--write-baseline", "known.json")
    assert Path("known.json").read_text() == before and ran.status
    assert "the baseline was not written" in ran.err
    assert ("warning[out-of-bounds]" in ran.err) == ("overread" in body)


@pytest.mark.parametrize("body", ["import absent", "def test_it(): run(double); assert False"])
def test_a_suite_that_fails_keeps_the_baseline(project, body):
    known = project("known.json", "as it was")
    flags = ["--tilewright-no-compile", f"--tilewright-write-baseline={known}"]
    file = project("test_it.py", HEAD, body)
    assert pytest.main(["--tilewright", *flags, "--import-mode=importlib", str(file)])
    assert known.read_text() == "as it was"


def test_sigterm_inside_a_kernel_gives_the_findings_so_far(project):
    body = """
        @triton.jit
        def forever(y_ptr, n):
            total = 0.0
            for i in range(n):
                total = tl.sin(total + 1)
            tl.store(y_ptr, total)

        y = run(unmasked)
        if (child := os.fork()) == 0:
            time.sleep(600)
        os.kill(child, 15)  # That is no signal to the parent.
        assert os.waitpid(child, 0)[1] == 15
        forever[(1,)](y, -(2**60))  # Compiles it.
        print("running", flush=True)
        forever[(1,)](y, 2**60)
    """
    script = project("script.py", HEAD, body)
    with start("tilewright", "check", "--no-compile", "--hang-seconds=1e6", *FILES, script) as run:
        try:
            assert run.stdout.readline() == "running\n"
            with pytest.raises(subprocess.TimeoutExpired):
                run.wait(0.3)
            run.terminate()
            _, err = run.communicate(timeout=120)
        finally:
            run.kill()
    assert (run.returncode, err.count("error[out-of-bounds]")) == (143, 1)
    assert "terminated: the rest was not checked" in err
    assert err.startswith("error["), "nothing of Triton's comes before our first word"
    assert stored()["interrupted"] and len(stored()["findings"]) == 1


def test_a_test_that_crashes_leaves_its_findings(project):
    project("r.json", "the last run's")
    body = "def test_it(): run(unmasked); os.kill(os.getpid(), 9)"
    flags = ["--tilewright", "--tilewright-no-compile", "--tilewright-json=r.json"]
    with start("pytest", *flags, project("test_it.py", HEAD, body)) as run:
        out, _ = run.communicate()
    assert (run.returncode, "error[out-of-bounds]" in out) == (-signal.SIGKILL, True)
    assert stored()["interrupted"] and len(stored()["findings"]) == 1


@pytest.mark.parametrize(
    ("module", "code", "status"),
    [
        ("typer", "os.kill(os.getpid(), 2); time.sleep(60)", 130),
        ("torch", "try: os.kill(os.getpid(), 2); time.sleep(60)\nfinally: raise OSError", 130),
        ("torch", "threading.Thread(target=os._exit, args=[0]).start(); time.sleep(60)", 1),
    ],
)
def test_an_ending_during_imports_gives_no_traceback(project, module, code, status):
    project(f"{module}.py", f"import os, threading, time\n{code}")
    words = [sys.executable, "-m", "tilewright", "check", project("script.py", "")]
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    ran = subprocess.run(words, capture_output=True, text=True, preexec_fn=default)
    assert (ran.returncode, "Traceback" in ran.stderr) == (status, False)


def test_a_terminal_shows_progress_that_gives_way_to_output(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    screen, keyboard = pty.openpty()
    report = Report(launches=1200, activity="matmul")
    with open(keyboard, "w") as stream:
        monkeypatch.setattr(sys, "stdout", stream)
        terminal = Terminal(Files.of(), stream)
        with terminal.active():
            terminal.update(report)
            print("a prompt: ", end="", flush=True)
            terminal.update(report)
            print("end", flush=True)
        assert "write" not in vars(stream)
        shown = b""
        while not shown.endswith(b"end\r\n"):
            shown += os.read(screen, 4096)
    os.close(screen)
    assert shown.endswith(b", 1,200 launches, 0 findings, matmul\r\x1b[Ka prompt: end\r\n")


def test_a_warning_that_becomes_an_error_is_printed_again(capsys):
    terminal, report = Terminal(Files.of(), sys.stderr), Report()
    for severity in ("warning", "warning", "error", "error"):
        place = (Frame("a.py", 1),)
        report.add(Finding(kind="race", severity=severity, message="m", kernel="k", frames=place))
        terminal.update(report)
    heads = [line for line in capsys.readouterr().err.splitlines() if "[race]" in line]
    assert heads == ["warning[race]: m", "error[race]: m"]
