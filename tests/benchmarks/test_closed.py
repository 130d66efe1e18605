"""lm-eval's tasks through the harness, against lm-eval's own evaluator and HFLM."""

import functools
import shutil
from collections import defaultdict

import pytest
import tiny
import tiny_tasks

from osnip_bench import BenchmarkContext, InputError, Model, Split, TextDefense, run
from osnip_bench._internal.settings import Settings
from osnip_bench.benchmarks import _tasks as task_files
from osnip_bench.benchmarks.closed import TEN, ArcEasy, Closed, Mmlu, Piqa
from osnip_bench.benchmarks.harness_task import LmEvalTask
from osnip_bench.defenses.none import NoDefense
from osnip_bench.plugins.base import attach
from osnip_bench.plugins.client import Answer
from osnip_bench.serving.client import DefendedClient
from osnip_bench.serving.wires import connect

NAMES = ("arc_easy", "piqa", "hellaswag", "mmlu", "mnli", "sst2", "anli_r1", "anli_r2", "anli_r3", "wic")
FOLDERS = ("arc", "piqa", "hellaswag", "mmlu/default", "glue", "anli", "super_glue/wic", "sciq", "winogrande")


class Listener(TextDefense):
    """Changes nothing, and notes what it is given."""

    def rewrite(self, text, key):
        self.heard.append(text)
        return text


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, words = tiny_tasks.build(tmp_path_factory.mktemp("tasks")), [text.split() for text in tiny.SENTENCES[:6]]
    options = ("distractor1", "distractor2", "distractor3", "correct_answer")
    rows = {
        Split("allenai/sciq", None, "test"): [
            {"support": " ".join(w), "question": w[5], **dict(zip(options, w, strict=False))} for w in words
        ],
        Split("allenai/winogrande", "winogrande_xl", "validation"): [
            {"sentence": f"{w[0]} _ {w[2]} {w[3]}.", "option1": w[1], "option2": w[4], "answer": "2"} for w in words
        ],
        Split("EleutherAI/lambada_openai", "default", "test"): [{"text": " ".join(w)} for w in words],
        Split("openai/gsm8k", "main", "test"): [
            {"question": f"Twice {n}?", "answer": f"#### {2 * n}"} for n in (1, 2, 3)
        ],
    }
    for split, content in rows.items():
        tiny.write_split(folder, split, content)
    return folder


@pytest.fixture(scope="module")
def manager():
    from lm_eval.tasks import TaskManager

    return TaskManager(
        include_path=[task_files.task_file(name) for name in (*FOLDERS, "lambada")], include_defaults=False
    )


@pytest.fixture(scope="module")
def reference(manager, data, tiny_folder):
    """lm-eval from end to end, with only the Hub replaced by the mirror."""
    import datasets
    from lm_eval.evaluator import evaluate
    from lm_eval.models.huggingface import HFLM

    peer = HFLM(str(tiny_folder), device="cpu", dtype="float32", batch_size=8)

    def load(path, name, **_):
        files = Split(path, name, "any").mirror_path(data).parent.iterdir()
        splits = [Split(path, name, file.name.split(".")[0]) for file in files]
        found = {split.split: datasets.Dataset.from_list(split.read(data)) for split in splits}
        return defaultdict(lambda: next(iter(found.values())), found)  # it also opens splits that it never uses

    def evaluated(name, shots=0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(datasets, "load_dataset", load)
            loaded = manager.load([f"mmlu_{subject}" for subject in tiny_tasks.SUBJECTS] if name == "mmlu" else [name])
        for task in loaded["tasks"].values():
            task.set_config("num_fewshot", shots)
        return evaluate(peer, loaded, bootstrap_iters=0, log_samples=True)

    return evaluated


@pytest.fixture
def running(tiny_model, data):
    return functools.partial(run, model=tiny_model, data_dir=data, out=None, progress=False)


def prepared(benchmark, model, data):
    attach(benchmark, BenchmarkContext(model, Settings(data_dir=data), list))
    return benchmark


@pytest.mark.parametrize(
    ("name", "benchmark", "shots"),
    [
        *((name, kind(), 0) for name, kind in zip(NAMES, TEN, strict=True)),
        ("mmlu", Mmlu(shots=2), 2),
        ("mmlu", Mmlu(shots=5), 5),
        *((name, LmEvalTask(task=name), 0) for name in ("sciq", "winogrande")),
    ],
)
def test_no_defense_equals_lm_eval(reference, tiny_model, data, name, benchmark, shots):
    expected = [sample for samples in reference(name, shots)["samples"].values() for sample in samples]
    client, samples = DefendedClient(connect(NoDefense(), tiny_model)), prepared(benchmark, tiny_model, data).samples()
    assert len(samples) >= tiny_tasks.ROWS
    for sample, values, theirs in zip(samples, benchmark.evaluate(client, samples), expected, strict=True):
        questions = benchmark.document(sample).questions
        assert [(q.public + q.context, choice) for q in questions for choice in q.choices] == theirs["arguments"]
        ours = [value for scores in client.score(questions) for value in scores.log_likelihoods]
        assert ours == pytest.approx([value for value, _ in theirs["filtered_resps"]], abs=1e-3)
        del values["truncated"]
        assert values == {metric: theirs[metric] for metric in theirs["metrics"]}


def test_a_perplexity_equals_lm_evals(reference, running):
    [record] = (each for each in running("none", benchmark="lm-eval:task=lambada_openai") if each.is_control)
    expected = reference("lambada_openai")["results"]["lambada_openai"]
    assert record.value("perplexity") == pytest.approx(expected["perplexity,none"], rel=1e-3)
    assert record.value("acc") == expected["acc,none"]


@pytest.mark.parametrize(("name", "kind"), list(zip(NAMES, TEN, strict=True)))
def test_datasets_are_those_of_lm_evals_files(manager, name, kind):
    config = manager.task_index["mmlu_anatomy" if kind is Mmlu else name].cfg
    [split] = kind().datasets()
    assert (split.dataset, split.split) == (
        config["dataset_path"],
        config.get("test_split") or config["validation_split"],
    )
    assert split.config == ("all" if kind is Mmlu else config["dataset_name"])
    assert next(iter(kind().metrics())) == ("acc_norm" if name in NAMES[:3] else "acc")
    if kind is Mmlu:
        assert Mmlu(shots=1).datasets()[1] == Split(config["dataset_path"], "all", config["fewshot_split"], 285)


def test_the_group_passes_its_options_on():
    members = Closed(scope="all", shots=3).expand()
    assert [type(member) for member in members] == list(TEN)
    assert {member.scope for member in members} == {"all"}
    assert members[3].shots == 3
    with pytest.raises(InputError, match="shots=6"):
        Closed(shots=6)


@pytest.mark.parametrize("scope", ["context", "all"])
def test_the_whole_question_is_protected_and_no_example(tiny_model, data, scope):
    benchmark, defense = prepared(Mmlu(shots=2, scope=scope), tiny_model, data), Listener()
    defense.heard = []
    sample = benchmark.samples()[0]
    benchmark.evaluate(DefendedClient(connect(defense, tiny_model)), [sample])
    options = "".join(f"{letter}. {text}\n" for letter, text in zip("ABCD", sample["doc"]["choices"], strict=True))
    choices = [" A", " B", " C", " D"] if scope == "all" else []
    assert defense.heard == [f"{sample['doc']['question'].strip()}\n{options}Answer:", *choices]


def test_examples_do_not_depend_on_the_other_samples(tiny_model, data):
    first, second = (prepared(LmEvalTask(task="arc_easy", shots=2), tiny_model, data) for _ in range(2))
    forwards = [first.document(sample).questions[0].public for sample in first.samples()]
    backwards = [second.document(sample).questions[0].public for sample in reversed(second.samples())]
    assert forwards == backwards[::-1]
    assert {public.count("Question:") for public in forwards} == {2}


def test_a_document_is_never_its_own_example(tiny_model, tmp_path, monkeypatch):
    rows = [{"goal": f"goal {number}", "sol1": "yes", "sol2": "no", "label": 0} for number in range(3)]
    tiny.write_split(tmp_path, Piqa.split, rows)
    benchmark = LmEvalTask(task="piqa", shots=2)
    monkeypatch.setitem(benchmark.definition, "training_split", None)
    for sample in prepared(benchmark, tiny_model, tmp_path).samples():
        assert sample["doc"]["goal"] not in benchmark.document(sample).questions[0].public


def test_other_examples_make_another_record(tiny_model, data, tmp_path):
    changed, (_, examples) = shutil.copytree(data, tmp_path / "changed"), Mmlu(shots=1).datasets()
    tiny.write_split(changed, examples, examples.read(data)[::-1])
    assert len({str(prepared(Mmlu(shots=1), tiny_model, folder).fingerprint()) for folder in (data, changed)}) == 2
    tiny.write_split(changed, examples, examples.read(data)[:2])
    with pytest.raises(InputError, match="only 1 examples"):
        prepared(Mmlu(shots=2), tiny_model, changed)


def test_an_over_long_question_is_counted(running, tmp_path):
    rows = [{"goal": "fox " * length, "sol1": "yes", "sol2": "no", "label": 0} for length in (2, 2 * tiny.CONTEXT)]
    tiny.write_split(tmp_path, Piqa.split, rows)
    record = running("none", benchmark="piqa", data_dir=tmp_path)[0]
    assert record.value("truncated") == 1
    assert record.spec.data["partial"] == {"baber/piqa/validation": "2 of 1,838 rows"}


def test_a_missing_dataset_is_named_before_any_model_loads(data, tmp_path):
    folder = shutil.copytree(data, tmp_path / "mirror")
    Piqa.split.mirror_path(folder).unlink()
    with pytest.raises(InputError, match="baber/piqa/validation"):
        run("none", benchmark="closed", model=tmp_path / "no-model", data_dir=folder, out=None, progress=False)


def test_the_control_runs_once_for_two_defenses(running, monkeypatch, capfd):
    callers, score = [], DefendedClient.score

    def noting(client, questions):
        callers.append(type(client._wire.defense))
        return score(client, questions)

    monkeypatch.setattr(DefendedClient, "score", noting)
    records = running(["gaussian:cosine=0.5", "gaussian:cosine=0.9"], benchmark="closed", limit=2)
    assert callers.count(NoDefense) == len(TEN)
    assert len(records) == len(callers) == 4 * len(TEN)  # with the floor
    assert all(record.value("acc") is not None for record in records)
    assert capfd.readouterr() == ("", "")


def test_a_generation_is_cut_at_the_stop_strings(tiny_model, data):
    benchmark = prepared(LmEvalTask(task="gsm8k", shots=0), tiny_model, data)
    client = DefendedClient(connect(NoDefense(), tiny_model))
    texts = ["So #### 2", "Question: #### 4", "#### 7"]
    client.generate = lambda *_: [Answer(text, text, None, False) for text in texts]
    results = benchmark.evaluate(client, benchmark.samples())
    assert [(result["exact_match"], result["empty"]) for result in results] == [(1, 0), (0, 1), (0, 0)]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hellaswog", "Did you mean 'hellaswag'"),
        ("mmlu", "is a group"),
        ("wikitext", "loglikelihood_rolling"),
        ("cola", r"none of its metrics \(mcc\)"),
    ],
)
def test_a_task_that_cannot_run_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        LmEvalTask(task=name).datasets()


def test_a_metric_that_is_no_mean_is_left_out_and_flagged():
    benchmark = LmEvalTask(task="mrpc")
    assert list(benchmark.metrics()) == ["acc", "truncated"]
    assert "f1" in str(benchmark.flags(None))


@pytest.mark.real
def test_a_destroyed_question_falls_to_chance(tmp_path):
    # Model-written. Each answer is right once among its four, so the choices alone tell nothing.
    families = [
        {"Which animal barks?": "dog", "Which animal gives us wool?": "sheep"}
        | {"Which animal makes honey?": "bee", "Which animal has a long trunk?": "elephant"},
        {"Which organ pumps blood?": "heart", "Which organ is used for thinking?": "brain"}
        | {"Which organ is used for seeing?": "eye", "Which organ digests food?": "stomach"},
        {"What color is grass?": "green", "What color is a clear sky?": "blue"}
        | {"What color is blood?": "red", "What color is a ripe banana?": "yellow"},
        {"Which tool measures temperature?": "thermometer", "Which tool measures length?": "ruler"}
        | {"Which tool shows distant stars?": "telescope", "Which tool points north?": "compass"},
        {"What is frozen water called?": "ice", "What pulls objects toward the Earth?": "gravity"}
        | {"Which gas do people need to breathe?": "oxygen", "What flows out of a volcano?": "lava"},
    ]
    rows = [
        {"question": question, "choices": {"text": list(family.values()), "label": list("ABCD")}, "answerKey": letter}
        for family in families
        for question, letter in zip(family, "ABCD", strict=True)
    ]
    tiny.write_split(tmp_path, ArcEasy.split, rows)
    model = Model(dtype="float32")
    records = run("gaussian:cosine=0", benchmark="arc_easy", model=model, data_dir=tmp_path, out=None, progress=False)
    accuracy = {record.spec.defense.name: record.value("acc") for record in records}
    assert accuracy["none"] >= 0.7
    assert accuracy["gaussian"] <= 0.45
