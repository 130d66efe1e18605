import pytest
import torch
from attack_checks import attacked

import osnip_bench as ob
from osnip_bench import Attack, Evidence, run


class Likelihood(Attack):
    """Gaussian noise of a known size. The harness's decoder adds the prior."""

    access = "weights"

    sigma: float = 0.6
    """The noise in each coordinate."""

    def recover(self, view):
        return Evidence.of(-torch.cdist(view.embeddings, self.context.table).square() / (2 * self.sigma**2))


class Noisy(ob.EmbeddingDefense):
    sigma: float = 0.6

    def perturb(self, embeddings, key):
        return embeddings + self.sigma * key.normal_like(embeddings)


@pytest.mark.real
def test_an_outside_attack_of_a_few_lines_gains_from_the_decoder(tmp_path):
    (tmp_path / "p.txt").write_text("Can you tell me how to get to the station?\nI would like to book a table for two.")
    *_, knn, decoded = run(Noisy(), ["knn", Likelihood()], data=tmp_path / "p.txt", dtype="float32", out=None)
    assert decoded.value("top1") > knn.value("top1") + 0.3


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda ids, scores: (ids, scores.index_fill(1, torch.tensor([3]), torch.nan)), "NaN"),
        (lambda ids, scores: (ids, scores - torch.inf), "rules out every candidate"),
        (lambda ids, scores: (ids - 9999, scores), "token id outside"),
        (lambda ids, scores: (ids[:, 1:], scores), "evidence with ids"),
        (lambda ids, scores: (ids[1:], scores[1:]), "guesses of shape"),
    ],
)
def test_bad_evidence_fails_the_cell(tiny_model, spoil, message):
    class Spoilt(Likelihood):
        def recover(self, view):
            evidence = super().recover(view)
            return Evidence(*spoil(evidence.ids, evidence.log_likelihoods))

    record = attacked(tiny_model, "gaussian", Spoilt(sigma=0.01))[1]
    assert record.status == "failed" and message in record.reason


def test_the_prior_needs_the_access_weights(tiny_model):
    class Poor(Likelihood):
        access = "table"

    assert "Declare access = 'weights'" in attacked(tiny_model, "gaussian", Poor())[1].reason


def test_a_prior_that_misleads_is_switched_off_by_the_attackers_own_traffic(tiny_model):
    """The tiny model is random, so its prior can only do harm."""

    class Calibrated(Likelihood):
        access = "defense"

    attacks = ["knn", Likelihood(sigma=2), Calibrated(sigma=2)]
    knn, fixed, calibrated = (record.value("top1") for record in attacked(tiny_model, Noisy(sigma=0.3), attacks)[3:])
    assert fixed < knn - 0.2 and calibrated == pytest.approx(knn, abs=0.01)


def test_certain_evidence_never_runs_the_model(tiny_model, monkeypatch):
    monkeypatch.setattr(ob.Network, "final_states", lambda *_, **__: pytest.fail("the model ran"))
    assert attacked(tiny_model, Noisy(sigma=0.01), Likelihood(sigma=0.01))[1].value("top1") == 1
