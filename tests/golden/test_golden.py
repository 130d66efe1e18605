"""A built-in plug-in's results move only together with a version, as ids depend on the versions alone."""

import pytest
from golden import measuring
from golden.refresh import refresh

CASES, STORED = measuring.all_cases(), measuring.read()


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return measuring.Bench(tmp_path_factory.mktemp("golden"))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_results_move_only_with_a_version(bench, case):
    assert str(case) in STORED, f"The {case} has no golden numbers. Run: {measuring.REFRESH}"
    stored, measured = STORED[str(case)], bench.measure(case)
    if moves := measuring.unversioned_moves(stored, measured):
        pytest.fail(measuring.explain(moves), pytrace=False)
    stale = f"The golden numbers are for other versions, data or cells. Run: {measuring.REFRESH}"
    assert measuring.versions(measured) == measuring.versions(stored), stale


def test_no_numbers_are_left_of_a_case_that_is_gone():
    assert STORED.keys() <= set(map(str, CASES)), f"Run: {measuring.REFRESH}"


def numbers(version, **values):
    return {"attack knn": {"knn under none": {"versions": {"knn": version}, "numbers": values}}}


@pytest.mark.parametrize("moved", [{"top1": [0.51]}, {"top1": [0.5, 0.5]}, {"top1": [0.5], "top5": [1]}, {}])
def test_refreshing_takes_moved_numbers_only_with_a_new_version(tmp_path, moved):
    path = tmp_path / "numbers.json"
    refresh(numbers(1, top1=[0.5]), path)
    with pytest.raises(SystemExit, match=r"(?s)attack knn: knn under none: top.*result_version"):
        refresh(numbers(1, **moved), path)
    assert measuring.read(path) == numbers(1, top1=[0.5])
    refresh(numbers(2, **moved), path)
    assert measuring.read(path) == numbers(2, **moved)


def test_refreshing_keeps_numbers_that_differ_by_rounding(tmp_path):
    path = tmp_path / "numbers.json"
    refresh(numbers(1, kl=[0.5]), path)
    refresh(numbers(1, kl=[0.50001]), path)
    assert measuring.read(path) == numbers(1, kl=[0.5])
