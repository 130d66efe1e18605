import pytest

from osnip_bench import InputError
from osnip_bench.suites.suite import built_in, load_suite

RUN = "runs:\n  - attacks: [knn]\n"
TRAIN = "train:\n  mine:\n    defense: osnip:recipe=paper\n    steps: 5\n"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "suite.yaml").write_text(text, encoding=encoding, newline="")
        return load_suite(tmp_path / "suite.yaml")

    return load


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        (RUN + "    limti: 3\n", "line 3, runs[0].limti", "Did you mean 'limit'?"),
        (RUN + "    limit: many\n", "line 3, runs[0].limit", "limit=many is refused"),
        (RUN + "  - attacks: [knn, kn]\n", "line 3, runs[1].attacks[1]", "Did you mean 'knn'?"),
        (RUN + "  - attacks: [auto:prompts=0]\n", "line 3, runs[1].attacks[0]", "prompts=0 is refused"),
        (RUN + "  - attacks: [knn:k=5,center=true]\n", "runs[1].attacks[1]", "quote a name"),
        (RUN + "  - name: idle\n", "line 3, runs[1]", "measures nothing"),
        (RUN + "seed: 1\nseed: 2\n", "line 4, seed", "given twice"),
        (RUN + "defenses:\n  - gaussian: scale=2\n", "defenses[0]", "A space after a colon"),
        (RUN + "defenses: [gaussian:scale=1+-1]\n", "defenses[0]", "scale=-1 is refused"),
        (RUN + "defenses: [osnip:checkpoint=./gone]\n", "defenses[0]", "neither a file nor a shipped"),
        (RUN + TRAIN + "defenses: [osnip:checkpoint=$mien]\n", "defenses[0]", "Did you mean 'mine'?"),
        (RUN + TRAIN + "    minutes: 5\n", "train.mine", "not both"),
        (RUN + "train:\n  a:\n    defense: osnip:epsilon=0.1+0.2\n", "train.a.defense", "cannot sweep"),
        (RUN + "train:\n  a:\n    defense: gaussian\n", "train.a.defense", "nothing to train"),
        (RUN + "train:\n  ../a:\n    defense: osnip\n", "train.../a", "letters, digits"),
        ("defenses: [gaussian]\n", "line 1", "needs `runs`"),
        ("- knn\n", "line 1", "should be a mapping"),
        ("runs: [\n", "line 2", "not YAML"),
        ("runs: &a [*a]\n", "runs[0]", "should be a mapping"),
        ("[" * 5000, "", "not YAML"),
        ("# nothing\n", "", "is empty"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_is_named_by_file_and_key(load, tmp_path, text, place, cause):
    with pytest.raises(InputError) as caught:
        load(text)
    assert str(caught.value).startswith(str(tmp_path / "suite.yaml"))
    assert place in str(caught.value) and cause in str(caught.value)


def test_a_run_inherits_what_it_does_not_set(load):
    suite = load("defenses: gaussian:scale=1+2\nlimit: 5\nkey-scope: user\n" + RUN + "    limit:\n    column: no\n")
    (part,) = suite.parts
    assert part.defenses == ["gaussian:scale=1", "gaussian:scale=2"]
    assert part.settings == {"limit": None, "key_scope": "user", "column": "no"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load(RUN.replace("\n", "\r\n"), encoding) == load(RUN)


def test_paths_start_from_the_suites_folder(load, tmp_path):
    for name in ("prompts.txt", "builtin"):
        (tmp_path / name).write_text("a prompt")
    (tmp_path / "mine.py").write_text("from toys import Chatty\nclass Mine(Chatty):\n    pass\n")
    suite = load("defenses: [mine.py:Mine:note=./a]\nout: kept\n" + RUN + "    data: prompts.txt\ndata: builtin\n")
    assert suite.defenses == [f"{tmp_path}/mine.py:Mine:note={tmp_path}/a"]
    assert suite.settings["data"] == "builtin"
    assert suite.parts[0].settings == {"data": f"{tmp_path}/prompts.txt", "out": f"{tmp_path}/kept"}


def test_a_changed_training_gets_another_file(load):
    special = "    by_model:\n      org/big:\n        minutes: 9\n"
    first, second = load(RUN + TRAIN + special), load(RUN + TRAIN.replace("paper", "fast"))
    assert first.trainings_for("org/big")["mine"].settings == {"minutes": "9"}
    files = [suite.trainings_for(model)["mine"].file(model) for suite in (first, second) for model in ("a/m", "b/m")]
    assert len(set(files)) == 4


def test_the_built_in_suites_load_and_an_unknown_one_is_named():
    assert {name: bool(load_suite(name).parts) for name in built_in()} == dict.fromkeys(
        ("audit", "paper", "quick", "reference"), True
    )
    with pytest.raises(InputError, match="Did you mean 'quick'"):
        load_suite("quik")
