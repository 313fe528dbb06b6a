import ast

from tilewright.support import scopes

SIZE = shadowed = 4


def test_a_dotted_name_is_found_once_at_its_full_length_with_its_call():
    found = scopes.references(ast.walk(ast.parse("tl.math.exp(a.b).to(c[0].d)")))
    assert {str(each): bool(each.call) for each in found} == {
        "tl.math.exp": True,
        "a.b": False,
        "c": False,
    }


def test_parameters_and_assigned_names_are_bound():
    paths, bound = scopes.names_in("def f(x, n=N):\n    y = z.w = x\n    for i in y: g(i)")
    assert paths == [("N",), ("g",), ("i",), ("x",), ("y",), ("z", "w")]
    assert bound == {"x", "n", "y", "i"}


def test_a_closure_variable_hides_a_global_even_while_it_has_no_value():
    def function():
        return SIZE, shadowed, len

    assert scopes.lookup(function, "shadowed") is scopes.UNBOUND
    shadowed = 8
    assert [scopes.lookup(function, name) for name in ("SIZE", "shadowed")] == [4, 8]
    assert scopes.lookup(function, "len") is scopes.enclosed(function, "SIZE") is scopes.UNBOUND
