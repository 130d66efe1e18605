"""Known prompts, and auto's follow-up under a long-lived key."""

import json

import pytest
from click.testing import CliRunner
from keyed import SecretMap

from osnip_bench import Attack, EmbeddingDefense
from osnip_bench.cli import main
from osnip_bench.runner import auto

SEEN = []


class Knowing(Attack):
    access = "defense"
    needs = "known"

    def setup(self, context):
        SEEN.append(context.known_traffic())

    def recover(self, view):
        return [0] * len(view)


class Constant(EmbeddingDefense):
    """Sends its secret alone."""

    def perturb(self, embeddings, key):
        return 0 * embeddings + key.secret_generator().integers(1, 200)


class Renewing(SecretMap):
    renews_secret = True


class Broken(EmbeddingDefense):
    def perturb(self, embeddings, key):
        return embeddings * (1 + key.secret_generator().random() / 100)


@pytest.fixture(autouse=True)
def entrants(monkeypatch):
    SEEN.clear()
    points = auto.installed("attack")
    monkeypatch.setattr(auto, "installed", lambda role: {name: points[name] for name in ("knn", "inverter")})


def test_they_need_the_access_to_the_defense(run):
    class Weak(Knowing):
        access = "weights"

    _, record = run(Constant(), Weak(), key_scope="user")
    assert record.status == "failed" and "asked for known prompts" in record.reason


@pytest.mark.parametrize("settings", [{}, {"key_scope": "user", "known": 0}])
def test_there_are_none_without_a_long_lived_key_or_if_none_are_asked_for(run, settings):
    _, record = run(Constant(), Knowing(), **settings)
    assert SEEN == [[], []] and record.spec.known == 0


def test_each_key_has_its_own_and_they_are_under_the_victims_secret(run):
    class Comparing(Knowing):
        def setup(self, context):
            self.known = context.known_traffic()

        def recover(self, view):
            secrets = {float(message.embeddings[0, 0]) for message in self.known}
            SEEN.append((len(self.known), secrets == {float(view.embeddings[0, 0])}, float(view.embeddings[0, 0])))
            return [0] * len(view)

    run(Constant(), Comparing(), key_scope="user", known=5, keys=3)
    defended = {entry for entry in SEEN if entry[2] >= 1}
    assert len(defended) == 3 and {entry[:2] for entry in defended} == {(5, True)}


def test_auto_enters_an_attack_that_needs_them_only_where_there_are_some(run, monkeypatch):
    monkeypatch.setattr("osnip_bench.runner.plan.contestants", lambda *_: auto.Entrants([Knowing()]))
    records = run(Constant(), "auto:prompts=4", key_scope="user", known=0)
    assert not records
    assert {record.labels.task for record in run(Constant(), "auto", key_scope="user")} == {"Knowing"}


def test_auto_follows_up_on_a_keyed_defense(run):
    finals = [record for record in run(SecretMap(), "auto") if "auto" in record.contents]
    leaked = {
        scope: max(record.value("leaked") for record in finals if (record.spec.key_scope, record.spec.known) == scope)
        for scope in (("prompt", 0), ("user", 64))
    }
    assert leaked["prompt", 0] < 0.3 and leaked["user", 64] > 0.95


@pytest.mark.parametrize("defense", [Broken(), "gaussian:scale=8", Renewing()], ids=["broken", "no secret", "renews"])
def test_auto_does_not_follow_up_where_a_long_lived_key_adds_nothing(run, defense):
    assert {record.spec.key_scope for record in run(defense, "auto")} == {"prompt"}


ROTATION = """
import numpy as np
from osnip_bench import EmbeddingDefense

class Rotation(EmbeddingDefense):
    def perturb(self, embeddings, key):
        square = key.secret_generator().normal(size=(embeddings.shape[1],) * 2)
        return embeddings @ embeddings.new_tensor(np.linalg.qr(square)[0])
"""


def test_a_limit_on_secrets_fails_on_a_secret_rotation(tiny_folder, tmp_path):
    (tmp_path / "rotation.py").write_text(ROTATION)
    pins = [f"{52817 + 1111 * row}" for row in range(8)]
    rows = [{"text": f"My code is {pin} now", "secrets": [{"text": pin, "type": "code"}]} for pin in pins]
    (tmp_path / "marked.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = [f"--model={tiny_folder}", f"--out={tmp_path / 'out'}", f"--data={tmp_path / 'marked.jsonl'}"]
    result = CliRunner().invoke(main, ["run", f"--defense={tmp_path}/rotation.py:Rotation", "--max=secret=0", *flags])
    assert result.exit_code == 1 and "secret is 100.0% under inverter" in result.stdout
