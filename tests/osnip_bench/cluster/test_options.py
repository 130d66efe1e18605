import pytest

from osnip_bench import InputError, run


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"executor": "rey"}, "Did you mean 'ray'"),
        ({"executor": "ray:worker=2"}, "Did you mean 'workers'"),
        ({"executor": "ray:workers=0"}, "workers=0 is refused"),
        ({"executor": "ray:workers=1+2"}, "one value for each"),
        ({"ray_address": "auto"}, "needs --executor ray"),
    ],
)
def test_a_bad_executor_is_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        run(attack="knn", out=None, **keywords)


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr("osnip_bench.api.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"osnip-bench\[ray\]"):
        run(attack="knn", out=None, executor="ray")
