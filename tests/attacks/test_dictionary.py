"""The attack `dictionary`, from the candidates that it is handed to the tables and the gates."""

import hashlib
import hmac
import json
import re

import pytest
from marked import write_secrets

import osnip_bench as ob
from osnip_bench.attacks.dictionary import Dictionary
from osnip_bench.document import report_tables
from osnip_bench.runner import auto
from osnip_bench.runner.show import follow
from osnip_bench.testing import PureNoise, check_attack
from osnip_bench.testing.gauntlet import GaussianNoise, SecretPermutation

QUICK = "dictionary:keys=2,secrets=12"


class Hashed(ob.TextDefense):
    result_version = 1

    def rewrite(self, text, key):
        return re.sub(r"\d+", lambda match: self.pseudonym(match[0].encode(), key), text)

    def pseudonym(self, value, key):
        return hashlib.sha256(value).hexdigest()[:12]


class Keyed(Hashed):
    def pseudonym(self, value, key):
        return hmac.digest(key.secret_generator().bytes(16), value, "sha256").hex()[:12]


class Masked(Hashed):
    result_version = 1

    def pseudonym(self, value, key):
        return "[NUMBER]"


class Slow(Hashed):
    slow = True


class First(ob.IdentifyingAttack):
    """Pick by place."""

    place: int = 0
    """Of the pick."""

    def identify(self, view, candidates):
        return self.place


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    usual = {"model": tiny_model, "data": write_secrets(tmp_path_factory.mktemp("data")), "out": None}
    return lambda defense, attack=QUICK, **settings: ob.run(defense, attack, progress=False, **usual | settings)


@pytest.fixture(scope="module")
def records(run):
    return run([Hashed(), Masked()], ["knn", QUICK], save_samples=True)


def identified(records):
    return {r.labels.defense: r.metrics["identified"] for r in records if "identified" in r.metrics}


def test_it_sees_through_an_unsalted_hash_and_not_through_a_mask(records):
    found = identified(records)
    assert found["none"].value == found["Hashed"].value == found["Hashed"].by["account"].value == 1
    assert found["Masked"].value < 0.25
    assert found["Masked"].floor == found["Masked"].by["account"].floor == 1 / 16


def test_a_keyed_hash_and_pure_noise_stay_near_chance(run):
    found = identified(run([Keyed(), PureNoise()]))
    assert max(found["Keyed"].value, found["PureNoise"].value) < 0.3


def test_it_works_on_vectors_under_noise_or_a_secret(run):
    found = identified(run([GaussianNoise(sigma=0.01), SecretPermutation()], "dictionary:secrets=8"))
    assert min(metric.value for metric in found.values()) > 0.85


def test_nothing_marks_the_true_candidate(run, tmp_path):
    texts, seen = [f"{number} met {number} and {number}9." for number in range(10_000, 10_320)], []

    class Spy(First):
        def identify(self, view, candidates):
            seen.append(candidates)
            return 0

    (data := tmp_path / "data.jsonl").write_text(
        "\n".join(json.dumps({"text": text, "secrets": [{"start": 0, "end": 5}]}) for text in texts)
    )
    record = run("none", Spy(), data=data)[-1]
    places = [[text.split()[0] == text.split()[4][:5] for text in lineup].index(True) for lineup in seen]
    assert len(places) > 300 and all(6 <= places.count(place) <= 38 for place in range(16))
    assert all(len(set(lineup)) == 16 for lineup in seen)
    assert all(text.split()[0] == text.split()[2] for lineup in seen for text in lineup)
    assert list(record.metrics) == ["identified"]


def test_order_and_batches_change_nothing(run, tmp_path):
    first = run(Keyed(), "dictionary:secrets=6,keys=2", save_samples=True)[-1]
    data = write_secrets(tmp_path, reverse=True)
    second = run(Keyed(), "dictionary:secrets=6,keys=2", save_samples=True, data=data, batch_size=1)[-1]
    assert [sample.saved for sample in first.samples] == [sample.saved for sample in reversed(second.samples)]


def test_a_slow_defense_gets_a_smaller_sample(run):
    record = run(Slow(), "dictionary:secrets=8")[-1]
    assert record.metrics["identified"].n == 2
    assert record.details["attack"] == {"secrets": 2, "keys": 2}


def test_one_secret_is_enough_and_none_reads_as_not_applicable(run, tiny_model):
    assert [record.value("exposed") for record in run([Hashed(), Masked()], limit=1)] == [1, 1, 0]
    (case,) = follow("Pay 250.", [], ["dictionary"], tiny_model, 0)
    assert "needs marked secrets" in case.records[0].reason


def test_a_pick_that_is_no_candidate_fails_the_cell(run):
    assert "no index from 0 to 15" in run(Masked(), First(place=16))[-1].reason


def test_the_contract_refuses_an_attack_that_only_guesses(tiny_model):
    with pytest.raises(AssertionError, match="identifies undefended secrets"):
        check_attack(First, tiny_model)


def test_it_has_a_column_and_a_table_of_its_own_and_decides_no_rank(records):
    tables = {table.name: table for table in report_tables(records)}
    board = tables["leaderboard"]
    rows = {row[1].text: dict(zip(board.columns, row, strict=True)) for row in board.rows}
    assert [rows["Hashed"][name].text for name in ("Strongest attack", "Tried", "Identified")] == ["knn", "1", "100.0"]
    assert tables["identified"].columns[3:] == ["Exposed", "Identified", "Chance", "account"]
    assert all("Secrets identified" in text for text in (str(records), ob.render(records, "html")))


def test_its_limit_is_judged_apart_from_the_others(records):
    (fault,) = ob.over_limits(records, {"identified": 0.5})
    assert fault == "Hashed: identified is 100.0% under dictionary:secrets=12,keys=2, over the limit of 50%."
    alone = [record for record in records if "identified" in record.metrics]
    assert "a limit on secret needs the attack auto" in ob.over_limits(alone, {"secret": 0.5})[0]
    others = [record for record in records if record not in alone]
    assert ob.over_limits(records, {"secret": 0.5}) == ob.over_limits(others, {"secret": 0.5})
    assert "identified was not measured" in ob.over_limits(others, {"identified/account": 0.5})[0]


def test_a_baseline_holds_it(tiny_folder, tmp_path):
    path, data = tmp_path / "baseline.json", write_secrets(tmp_path)
    ob.update_baseline(path, "gaussian", "dictionary:secrets=4,keys=2", model=tiny_folder, data=data, progress=False)
    assert ob.check(path, progress=False).passed
    path.write_text(path.read_text().replace('"value": 1.0', '"value": 0.5'))
    assert not ob.check(path, progress=False).passed


def test_the_number_of_vectors_identifies_nothing(run, tmp_path):
    rows = [{"text": f"So {'7' * size}", "secrets": [{"start": 3, "end": 3 + size}]} for size in range(3, 19)]
    (data := tmp_path / "lengths.jsonl").write_text("\n".join(map(json.dumps, rows)))
    record = run(PureNoise(), data=data)[-1]
    assert record.value("exposed") == 0 and record.value("identified") < 0.35


def test_auto_runs_it_only_on_a_defense_that_held(run, monkeypatch):
    class Whole(ob.TextDefense):
        result_version = 1

        def rewrite(self, text, key):
            return hashlib.sha256(text.encode()).hexdigest()

    monkeypatch.setattr(auto, "installed", lambda role: ["knn", "dictionary"])
    monkeypatch.setattr(Dictionary, "trials", classmethod(lambda cls: [cls(secrets=8, keys=2)]))
    records = run([Whole(), GaussianNoise(sigma=0.001), PureNoise()], "auto")
    assert set(identified(records)) == {"none", "Whole", "PureNoise"}
    assert {name for record in records for name in record.contents.get("auto", {}).get("attacks", {})} <= {
        record.labels.task for record in records if record.spec.attack.name == "knn"
    }
    for text in (str(records), ob.render(records, "markdown", tables=["leaderboard"])):
        assert re.findall(r"! (.*) \\?\[identifiable", text) == ["Whole"]
