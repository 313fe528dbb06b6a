"""The SDK's own client talks to `tilewright mcp` over stdio."""

import os
import re
import sys

import anyio
from judge.submissions import RELU, candidate, module, pointwise
from mcp import Client, StdioServerParameters

NOISE = "import os; print('not JSON'); os.write(1, b'nor this\\n')"


def talk(tmp_path, conversation):
    words = ["-m", "tilewright", "mcp", "--store", str(tmp_path / "store")]
    server = StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))
    strays = []

    async def listen(message):
        if isinstance(message, Exception):
            strays.append(message)

    async def run():
        async with Client(server, message_handler=listen) as client:
            await conversation(client)

    anyio.run(run)
    assert not strays


def test_a_client_goes_from_a_faulty_version_to_an_accepted_one(tmp_path):
    steps = []

    async def progress(done, total, message):
        steps.append(message)

    async def conversation(client):
        async def submit(text):
            arguments = {"problem": RELU.text, "source": text, "target_speedup": 1.2}
            result = await client.call_tool("submit", arguments, progress_callback=progress)
            return result.structured_content

        faulty = candidate(kernels=pointwise(mask="at <= n").replace("256", "8192"), more=NOISE)
        first = await submit(faulty)
        assert (first["stored_as"], first["verdict"]) == ("v1", "rejected")
        assert first["reasons"][0]["kind"] == "out-of-bounds"
        assert "at <= n" in faulty.splitlines()[first["reasons"][0]["line"] - 1]

        second = await submit(faulty.replace("at <= n", "at < n"))
        assert (second["stored_as"], second["verdict"]) == ("v2", "accepted")

        history = (await client.call_tool("history", {"problem": RELU.text})).structured_content
        assert [each["verdict"] for each in history["versions"]] == ["rejected", "accepted"]
        assert history["summary"]["best"] == "v2"

    talk(tmp_path, conversation)
    assert "large values" in steps


def test_scripts_get_structured_results_and_errors_leave_the_server_up(tmp_path):
    async def conversation(client):
        tools = (await client.list_tools()).tools
        assert {tool.name: tool.annotations.read_only_hint for tool in tools} == {
            **dict.fromkeys(["check", "compare", "record", "prove", "compile", "tune"], False),
            **dict.fromkeys(["profile", "submit"], False),
            **dict.fromkeys(["targets", "history"], True),
        }
        assert all(tool.input_schema["additionalProperties"] is False for tool in tools)
        for tool, arguments, said in [
            ("check", {}, "either `path` or `source`"),
            ("check", {"source": "", "targets": "no-such-gpu"}, "did you mean `target`?"),
            ("history", {"problem": "neg", "zzz": 1}, "no argument `zzz`, only `problem`"),
            ("check", {"source": "", "bounds": "tight"}, "'auto', 'view' or 'storage'"),
            ("prove", {"path": "absent.py"}, "absent.py"),
            ("tune", {"source": "while True: pass", "seconds": 0.1}, "stopped after 0.1 s"),
            ("targets", {"target": "sm_1"}, "sm_1"),
            ("submit", {"problem": "absent/problem.py", "source": ""}, "cannot read"),
        ]:
            result = await client.call_tool(tool, arguments)
            assert result.is_error and said in result.content[0].text

        script = module(pointwise(mask="None"), NOISE, "run(torch.rand(9, device='cuda'))")
        checked = (await client.call_tool("check", {"source": script})).structured_content
        assert (checked["outcome"], checked["findings"][0]["kind"]) == ("failed", "out-of-bounds")
        assert "not JSON" in checked["output"]
        gpus = (await client.call_tool("targets", {})).structured_content["targets"]
        assert {each["name"]: each["warp_size"] for each in gpus}["gfx942"] == 64

    talk(tmp_path, conversation)


def test_a_script_is_recorded_compared_proved_compiled_and_tuned(tmp_path):
    tuned = "@triton.autotune([triton.Config({'BLOCK': 256}, num_warps=n) for n in (1, 2)], [])\n"
    kernels = pointwise().replace(", BLOCK=256", "").replace("@triton.jit", tuned + "@triton.jit")
    call = "run(torch.rand(512, device='cuda'))"

    async def conversation(client):
        async def ask(tool, source, **more):
            return (await client.call_tool(tool, {"source": source, **more})).structured_content

        name = re.search(r"def (\w+)", kernels)[1]
        seen = await ask("record", module(kernels, call), kernel=name, program=[1], max_elements=2)
        (at,) = seen["variables"]["at"]["values"]
        assert (at["shape"], at["elements"], at["max"]) == ([256], [256, 257], 511)
        sides = {"function": "run", "reference": "torch.neg", "arguments": "torch.rand(512)"}
        compared = await ask("compare", module(kernels, call), **sides)
        assert (compared["verdict"], compared["findings"][0]["kind"]) == (
            "different",
            "wrong-result",
        )
        refuted = await ask("prove", module(pointwise(mask="None"), call))
        assert (refuted["outcome"], refuted["findings"][0]["kind"]) == ("failed", "out-of-bounds")
        (proof,) = refuted["proofs"]
        assert (proof["verdict"], proof["complete"], proof["held"]) == ("refuted", False, [])
        builds = (await ask("compile", module(kernels, call)))["builds"]
        assert [(each["target"], each["verdict"]) for each in builds] == [("sm_90", "fits")] * 2
        (tuning,) = (await ask("tune", module(kernels, call), target="gfx942"))["tunings"]
        assert [each["rank"] for each in tuning["configs"]] == ["1", "2"]
        (profile,) = (await ask("profile", module(pointwise(), call)))["profiles"]
        assert (profile["limited_by"], profile["load_sectors"]) == ("launch", 64)

    talk(tmp_path, conversation)
