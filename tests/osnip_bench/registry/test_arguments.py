from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osnip_bench._internal.errors import InputError
from osnip_bench.registry.arguments import Choice, parse, unparse

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
names = st.sampled_from(["osnip", "my-defense", "./mine.py", "./mine.py:Mine", r"C:\a b\mine.py:Mine", "lr=3/a.py:A"])
numbers = st.floats(allow_nan=False, allow_infinity=False)
texts = st.lists(st.sampled_from(["a", ".py", "/", ":", "=", "b+"]), min_size=1, max_size=5).map("".join)


@seeded
@given(names, st.dictionaries(st.sampled_from(["k", "sigma", "top_p"]), numbers | texts))
def test_parse_undoes_unparse(name, options):
    [choice] = parse(unparse(name, options))
    assert choice.name == name
    assert {option: type(options[option])(value) for option, value in choice.options.items()} == options


@seeded
@given(st.lists(numbers, min_size=1, max_size=4))
def test_a_sweep_keeps_every_number(values):
    assert [float(choice.options["x"]) for choice in parse("a:x=" + "+".join(map(str, values)))] == values


@seeded
@given(st.lists(st.sampled_from([*"a1e:=,+-. \n", ".py", "好"]), max_size=12).map("".join))
def test_any_text_gives_choices_or_an_input_error(argument):
    try:
        choices = parse(argument)
    except InputError as error:
        assert "NAME" in str(error) or argument.strip().partition(":")[0] in str(error)
    else:
        assert choices
        assert all(choice.name and all(choice.options.values()) for choice in choices)


def test_sweeps_multiply():
    expected = [Choice("a", {"top_k": k, "x": x}) for k in "12" for x in ("1e+3", "-.5")]
    assert parse("a:top-k=1+2, x=1e+3+-.5") == expected


def test_a_value_that_ends_in_py_is_no_plug_in_file():
    assert parse("osnip:words=list.py") == [Choice("osnip", {"words": "list.py"})]


@pytest.mark.parametrize("argument", ["", ":x=1", "a:x", "a:x=", "a:=1", "a:x=1,2", "a:x=1,x=2"])
def test_a_malformed_argument_is_refused(argument):
    with pytest.raises(InputError):
        parse(argument)


@seeded
@given(st.dictionaries(st.sampled_from("kxy"), st.lists(st.integers(-9, 9), min_size=1, max_size=3), min_size=1))
def test_sweeps_give_every_combination_in_order(sweeps):
    choices = parse("a:" + " , ".join(f"{name} = {'+'.join(map(str, values))}" for name, values in sweeps.items()))
    assert [tuple(map(int, choice.options.values())) for choice in choices] == list(product(*sweeps.values()))
    assert all(parse(unparse(choice.name, choice.options)) == [choice] for choice in choices)
