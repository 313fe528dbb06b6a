import copy

import pytest
import torch

import tilewright
from tilewright import ops
from tilewright.compat import dispatcher, schemas
from tilewright.errors import UsageError
from tilewright.host import Session


def names(labels):
    return [label.split()[1].lower() for label in labels]


def test_there_are_80_operators_with_in_place_and_out_forms():
    def has_out(operator):
        return any(overload.outs for overload, _ in operator.kernels())

    in_place = [name for name in ops.OPERATORS if name.endswith("_") and name[0] != "_"]
    assert sum(has_out(getattr(ops, name[:-1])) for name in in_place) >= 80


def test_a_launch_is_placed_at_the_line_of_the_users_call(checked):
    x, places = torch.ones(8, device="cuda"), []
    with tilewright.enable(), Session.current.hooks.launched.calling(places.append):
        for _ in ("planned", "repeated"):
            x.neg()
    assert [launch.frames[0].file for launch in places] == [__file__] * 2


@pytest.mark.parametrize("exponent", [2, 1, -1, 3, 0.5, -0.5])
def test_common_exponents_have_pytorchs_values(real_or_emulated_gpu, exponent):
    x = torch.tensor([0.0, 0.3, 1.0, 7.0, torch.inf, torch.nan, -2.5], device="cuda")
    torch.testing.assert_close(ops.pow(x, exponent), x.pow(exponent), equal_nan=True)


def test_all_three_forms_are_taken_until_the_block_ends(real_or_emulated_gpu, calls):
    x = torch.tensor([2.0, 4.0], device="cuda")
    with tilewright.enable():
        results = x.reciprocal(), x.clone().reciprocal_(), torch.reciprocal(x, out=x.clone())
        x.cpu().reciprocal()
    x.reciprocal()
    assert names(calls()) == ["reciprocal", "clone", "reciprocal_", "clone", "reciprocal"]
    assert [each.tolist() for each in results] == [[0.5, 0.25]] * 3


@pytest.mark.parametrize(
    ("options", "taken"),
    [
        ({"include": ["neg"]}, ["neg", "neg_"]),
        ({"include": "neg_"}, ["neg_"]),
        ({"include": ["neg", "exp"], "exclude": ["neg_"]}, ["neg", "exp"]),
        ({"exclude": ["neg"]}, ["exp"]),
        ({"include": []}, []),
    ],
)
def test_include_and_exclude_choose_the_operators(real_or_emulated_gpu, calls, options, taken):
    x = torch.ones(2, device="cuda")
    with tilewright.enable(**options):
        x.neg().neg_().exp()
    assert names(calls()) == taken


def test_a_misspelt_name_is_an_error():
    with pytest.raises(UsageError, match="did you mean `reciprocal`"):
        tilewright.enable(exclude=["add", "reciprocl"])


def test_the_newest_switch_applies_and_the_older_one_returns(real_or_emulated_gpu, calls):
    x = torch.ones(2, device="cuda")
    outer = tilewright.enable(include="neg")
    with tilewright.enable(include="exp"):
        x.neg().exp()
    x.neg().exp()
    outer.disable()
    x.neg().exp()
    assert names(calls()) == ["exp", "neg"]


def test_it_may_come_before_the_check():
    with tilewright.enable(include="neg"), tilewright.check(compile=False) as report:
        assert (-torch.ones(1, device="cuda")).item() == -1
    assert report.launches == 1


UNCOVERED = {
    "another dtype": lambda x: x.chalf() + 2,
    "a complex number that needs it": lambda x: x.half() * 2j,
    "a number that wraps": lambda x: x.to(torch.uint8) + 300,
    "a special case": lambda x: x.round(decimals=40),
    "a wider output": lambda x: torch.exp(x, out=x.double()),
}


@pytest.mark.parametrize("call", UNCOVERED.values(), ids=UNCOVERED)
def test_what_is_not_covered_is_left_to_pytorch(real_or_emulated_gpu, calls, call):
    x = torch.tensor([1.25, 2.0], device="cuda")
    with tilewright.enable(include=["add", "mul", "round", "exp"]):
        result = call(x)
    assert not calls()
    torch.testing.assert_close(result, call(x), rtol=0, atol=0, equal_nan=True)


WRONG = {
    "a float alpha": lambda x: torch.add(x, x, alpha=0.5),
    "a negative power": lambda x: x**-1,
    "bools subtracted": lambda x: x - (x > 0),
    "an overlap": lambda x: x[1:].add_(x[:-1]),
    "a bound out of range": lambda x: x.to(torch.int8).clamp(max=128),
}


@pytest.mark.parametrize("call", WRONG.values(), ids=WRONG)
def test_errors_stay_those_of_pytorch(real_or_emulated_gpu, call):
    x = torch.tensor([1, 2, 3], device="cuda")
    with pytest.raises(RuntimeError) as expected:
        call(x.cpu())
    with tilewright.enable(include=["add", "sub", "pow", "clamp"]):
        x.pow(1), x.to(torch.int8).clamp(max=127)  # The wrong calls must miss their fast paths.
        with pytest.raises(RuntimeError) as raised:
            call(x)
    assert str(raised.value) == str(expected.value)


def test_a_direct_call_is_left_to_pytorch_on_the_cpu_and_for_autograd(real_or_emulated_gpu):
    assert ops.add(torch.ones(1), 2, alpha=3).item() == 7
    x = torch.tensor([2.0], device="cuda", requires_grad=True)
    ops.reciprocal(x).backward()
    assert x.grad.item() == -0.25


def test_every_operator_can_be_left_to_pytorch_with_its_own_keywords():
    for name, operator in ops.OPERATORS.items():
        parameters = operator.formula.parameters
        if parameters.names != tuple(operator.signature.parameters) or name[0] == "_":
            continue
        on_integers = name.startswith(("bitwise", "gcd", "lcm"))
        x = torch.tensor([3, 1]) if on_integers else torch.tensor([0.25, 0.5])
        given = {"condition": x > 0, "threshold": 0.3, "value": 2, "min": 0.3, "max": 0.4}
        given |= {"mask": x > 0, "scale": 2.0, "p": 1} | ({"n": 1} if "gamma" in name else {})
        named = {key: given.get(key, it) for key, it in parameters.defaults.items()}
        inputs = [given.get(key, x.clone()) for key in parameters.names if key not in named]
        expected = getattr(torch.ops.aten, name)(*copy.deepcopy(inputs), **named)
        torch.testing.assert_close(operator(*inputs, **named), expected, equal_nan=True)


def test_a_model_trains_to_the_same_weights(real_or_emulated_gpu, calls):
    def trained(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
        for _ in range(2):
            optimizer.zero_grad()
            (model(x) * x).mean().backward()
            optimizer.step()
        return list(model.parameters())

    x = torch.randn(3, 2, 8, device="cuda")
    model = torch.nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", norm_first=True, device="cuda")
    expected = trained(copy.deepcopy(model))
    with tilewright.enable():
        actual = trained(model)
    assert {"add", "add_", "gelu", "gelu_backward", "mul"} <= set(names(calls()))
    torch.testing.assert_close(actual, expected)


def test_a_cuda_graph_replays_the_kernels(real_or_emulated_gpu, calls):
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with tilewright.enable(include="neg"), torch.cuda.graph(graph):
        y = x.neg().neg().neg()
    x.fill_(5)
    graph.replay()
    assert (y.tolist(), names(calls())) == ([-5] * 4, ["neg"] * 3)


def test_every_pointwise_operator_of_aten_that_is_no_composite_is_in_the_library():
    tagged = {
        name
        for name in schemas.aten_names()
        for op in schemas.aten_overloads(name).values()
        if torch.Tag.pointwise in op.tags and dispatcher.has_own_kernels(op)
    }
    assert len(tagged) > 200 and not tagged - ops.OPERATORS.keys()


def test_a_composite_s_name_enables_its_parts(real_or_emulated_gpu, calls):
    x = torch.randn(2, 3, device="cuda", requires_grad=True)
    with tilewright.enable(include="softmax"):
        x.softmax(1)[0, 0].backward()
    assert names(calls()) == ["_softmax", "_softmax_backward_data"]


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "layer_norm", "rms_norm"])
def test_a_composite_may_be_called_directly(real_or_emulated_gpu, calls, name):
    x = torch.randn(2, 3, device="cuda")
    args = (x, 0) if "softmax" in name else (x, [3], x[0])
    torch.testing.assert_close(getattr(ops, name)(*args), getattr(torch, name)(*args))
    assert names(calls()) == [name]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_report_says_what_fell_back_and_why(real_or_emulated_gpu, mode):
    x = torch.ones(2, 2, device="cuda")
    with mode(), tilewright.enable(exclude="exp", report=True) as switch:
        x.t().neg().neg().exp().matmul(x).sum(dtype=torch.cfloat)
        torch.max(x, out=x[0, 0])
        torch.ones(2).neg()
    x.neg().exp()
    assert switch.report.taken == {"neg": 2}
    assert switch.report.fell_back == {
        ("exp", "it is not enabled"): 1,
        ("mm", "the library lacks it"): 1,
        ("max", "the library lacks aten.max.unary_out"): 1,
        ("sum", "it does not take torch.complex64"): 1,
    }
    assert str(switch.report).startswith("tilewright.ops took 2 of 6 calls")


def test_there_is_no_report_unless_it_was_asked_for():
    with tilewright.enable(include=[]) as switch, pytest.raises(UsageError, match="report=True"):
        print(switch.report)
