"""A fault must never read as privacy."""

import pytest
from toys import MARK, PROMPTS, Answering, Broken, Length, Words

from osnip_bench import Attack, EmbeddingDefense, InputError, NotApplicable, PluginError

BROKEN = [Broken(fault=fault) for fault in ("nan", "inf", "shape", "ids", "nothing", "raise", "exit")]


def stored_text(folder):
    return "".join(path.read_text() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("defense", BROKEN, ids=lambda defense: defense.fault)
def test_a_broken_defense_fails_its_own_cell(run, defense):
    control, broken, after = run([defense, "gaussian"])
    assert (control.status, broken.status, after.status) == ("ok", "failed", "ok")
    assert "defense 'Broken" in broken.reason and "prompt 3." in broken.reason
    assert not broken.metrics and not broken.samples


@pytest.mark.parametrize("fault", ["nan", "raise"])
def test_a_benchmark_names_the_sample_that_broke_the_defense(run, fault):
    broken = run(Broken(fault=fault), (), Length())[1]
    assert broken.status == "failed"
    assert "defense 'Broken" in broken.reason and "sample 3." in broken.reason


@pytest.mark.parametrize("how", ["nothing", "surrogate"])
def test_a_text_defense_must_return_text(run, how):
    broken = run(Words(how=how))[1]
    assert broken.status == "failed" and "prompt 1." in broken.reason


@pytest.mark.parametrize(
    "how",
    ["blank", "nothing", "no_rows", "no_columns", "minus_one", "floats", "own_score", "own_secret", "no_shares"],
)
def test_an_attack_without_usable_guesses_fails(run, how):
    (record,) = run(attack=Answering(how=how))
    assert record.status == "failed" and "attack 'Answering" in record.reason
    assert record.value("leaked") is None


@pytest.mark.parametrize("method", ["setup", "variant", "details", "flags"])
def test_a_fault_in_any_hook_spares_the_other_cells(run, method):
    hooked = type("Hooked", (Broken,), {method: lambda *_: 1 / 0, "__module__": __name__})
    records = run([hooked(), "gaussian"], prompts=PROMPTS[:2])
    assert [record.status for record in records] == ["ok", "failed", "ok"]
    assert "ZeroDivisionError" in records[1].reason


def test_a_fault_while_planning_names_the_plugin_and_the_method(run):
    class Unplannable(Answering):
        def expand(self, layers):
            raise KeyError(layers)

    with pytest.raises(PluginError, match="'Unplannable' raised KeyError in expand"):
        run(attack=Unplannable())


def test_what_does_not_apply_is_no_failure(run):
    def decline(self, context):
        raise NotApplicable("Not here.")

    class Declining(Broken):
        setup = decline

    class Unfit(Length):
        setup = decline

    class TextOnly(Answering):
        kinds = ("text",)

    assert [record.status for record in run(Declining())] == ["ok", "not_applicable"]
    assert [record.status for record in run((), "knn", Unfit())] == ["ok", "not_applicable"]
    assert [record.status for record in run([Words(), "gaussian"], TextOnly())] == ["ok", "ok", "not_applicable"]


def test_large_finite_vectors_are_scored(run):
    class Loud(EmbeddingDefense):
        def perturb(self, embeddings, key):
            return embeddings * 1e25

    assert run(Loud(), Answering())[1].value("cosine") == pytest.approx(1)


def test_no_prompts_is_an_error(run):
    with pytest.raises(InputError, match="no prompts"):
        run(prompts=[])


def test_stop_words_alone_give_undefined_rates(run):
    (record,) = run(prompts=["the and of it", "is it so?"])
    assert record.value("top1") == 1
    metrics = record.to_dict()["metrics"]
    assert [metrics[name]["value"] for name in ("content", "leaked", "secret")] == [None] * 3


def test_an_exhausted_attack_is_partial_and_counted(run):
    (record,) = run(attack=Answering(how="exhausted"))
    assert record.status == "partial" and "1 of 5" in record.reason
    assert (record.value("exhausted"), record.metrics["exhausted"].unit) == (1, "count")
    assert record.value("mine") == 0.25


@pytest.mark.parametrize(("level", "status"), [("table", "failed"), ("weights", "ok"), ("key", "ok")])
def test_an_attack_gets_only_what_its_access_allows(run, level, status):
    keys = []

    class Reaching(Attack):
        access = level

        def recover(self, view):
            keys.append(view.key)
            return [self.context.model.layers] * len(view)

    (record,) = run(attack=Reaching())
    assert record.status == status
    assert status == "ok" or "Declare access = 'weights'" in record.reason
    assert {key is not None for key in keys} == {level == "key"}


def test_files_hold_no_text_or_key_unless_asked(run, tmp_path):
    secrets = []

    class Keyed(Words):
        def rewrite(self, text, key):
            secrets.extend([key._secret.hex(), key.fingerprint])
            return text

    records = run([Keyed(), Broken(fault="raise")], ["knn", Answering(how="text_share")], batch_size=1)
    assert {record.status for record in records} == {"ok", "failed"}
    stored = stored_text(tmp_path / "out")
    assert "top1" in stored and secrets
    assert not [text for text in (MARK, "quick brown", "doctor", *secrets) if text in stored]

    saved = run(Keyed(), save_samples=True)[1]
    assert saved.samples[2].saved["recovered"] == PROMPTS[2]
    stored = stored_text(tmp_path / "out")
    assert MARK in stored and not any(secret in stored for secret in secrets)
    assert all(sample.saved is None for sample in run(Keyed())[1].samples)
