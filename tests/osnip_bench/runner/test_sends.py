"""`--sends`: what the harness sends, what an attack is shown, and what it gains."""

import math
import re
from itertools import pairwise
from typing import ClassVar

import pytest
import torch
from attack_checks import WORDS, SomeRandomWords, attacked

import osnip_bench as ob
from osnip_bench.keys import parts_read
from osnip_bench.runner.copies import spoilt, summed
from osnip_bench.testing.probes import write_sentences

CHANCE = 0.02


class Nearest(ob.Attack):
    """Gives evidence, and knows nothing of copies."""

    access = "weights"
    kinds = ("embedding", "text", "resized")

    def recover(self, view):
        return ob.Evidence.of(-1e4 * torch.cdist(view.embeddings, self.context.table).square())


class Watching(ob.Attack):
    seen: ClassVar[list] = []

    def recover(self, view):
        self.seen.append(view)
        assert all(map(len, view.copies))
        return "nothing"


class Shuffling(ob.EmbeddingDefense):
    def perturb(self, embeddings, key):
        return embeddings[key.generator().permutation(len(embeddings))]


class Omitting(ob.ResizingDefense):
    def perturb(self, embeddings, key):
        return embeddings[key.generator().random(len(embeddings)) < 0.4]


class Synonyms(ob.TextDefense):
    """Each word becomes any of the four that follow it in a list."""

    stated: bool = True

    def rewrite(self, text, key):
        words = [word for word in re.finditer(r"\w+", text) if word[0] in WORDS]
        places = [WORDS.index(word[0]) + 1 + key.generator().integers(4) for word in words]
        return [ob.Edit(*word.span(), WORDS[place % len(WORDS)]) for word, place in zip(words, places, strict=True)]

    def likelihoods(self, received):
        if not self.stated:
            return None
        return (
            {WORDS[WORDS.index(received) - step]: 0.25 for step in range(1, 5)} if received in WORDS else {received: 1}
        )


class Counted(ob.TextDefense):
    calls: ClassVar[list] = []

    def rewrite(self, text, key):
        self.calls.append(text)
        return text.upper()


class Telling(ob.TextDefense):
    def rewrite(self, text, key):
        return f"{key.fingerprint[:8]} {key.generator().bytes(4).hex()}"


@pytest.fixture(autouse=True)
def _forget():
    Watching.seen.clear()
    Counted.calls.clear()


def leaks(model, defense, attack, sends="1+3+10"):
    records = [record for record in attacked(model, defense, attack, sends=sends) if not record.is_control]
    assert {record.status for record in records} == {"ok"}
    return [record.value("leaked") for record in sorted(records, key=lambda record: record.spec.sends)]


@pytest.mark.parametrize(
    ("defense", "attack"),
    [
        ("gaussian:scale=3", "knn"),
        ("gaussian:scale=3", Nearest()),
        ("gaussian:scale=3", "inverter:tokens=2000"),
        ("drop:share=0.7", "vote"),
        (SomeRandomWords(), "vote"),
        (Synonyms(), "context:prior=0"),
        (Synonyms(stated=False), "context:prior=0,words=4000"),
        (Omitting(), "knn-vote"),
    ],
    ids=str,
)
def test_more_copies_leak_more(tiny_model, defense, attack):
    rates = leaks(tiny_model, defense, attack)
    assert rates == sorted(rates) and rates[-1] > rates[0] + 0.25


@pytest.mark.parametrize(
    ("defense", "attack"),
    [
        (Shuffling(), "knn"),
        (Shuffling(), Nearest()),
        (Omitting(), "knn"),
        (Omitting(), Nearest()),
        ("drop:share=0.3", Nearest()),
        ("drop:share=0.3", "context:prior=0,words=2000"),
        ("gaussian:scale=3,renorm=true", "norm"),
        ("gaussian:scale=2", "beam:width=1,candidates=16,prior=0"),
    ],
    ids=str,
)
def test_more_copies_never_leak_less_where_they_do_not_add_up(tiny_model, defense, attack):
    rates = leaks(tiny_model, defense, attack, "1+2+10")
    assert rates[0] > 0.1 and all(more >= fewer - CHANCE for fewer, more in pairwise(rates)), rates


def test_two_invented_texts_do_not_count_against_the_mean(tiny_model):
    tokenizer = tiny_model.tokenizer
    single = [ids[0] for word in WORDS if len(ids := tokenizer.encode(f" {word}")) == 1]
    common = [token for token in single if tokenizer.decode([token]).strip() in ob.STOP_WORDS][:4]
    telling = [token for token in single if tokenizer.decode([token]).strip() not in ob.STOP_WORDS][:4]
    assert len(common) == len(telling) == 4
    assert not spoilt(telling, common, common[::-1], tokenizer) and spoilt(common, telling, telling[::-1], tokenizer)


def evidence(*positions):
    ids, scores = ([list(side(position)) for position in positions] for side in (dict.keys, dict.values))
    return ob.Evidence(torch.tensor(ids), torch.tensor(scores)).checked(100)


def scores_of(found, position):
    found = found.checked(100)
    pairs = zip(found.ids[position].tolist(), found.log_likelihoods[position].tolist(), strict=True)
    return {token: pytest.approx(score, abs=1e-5) for token, score in pairs if score > -math.inf}


def test_likelihoods_multiply_and_the_same_evidence_counts_once():
    found = summed(
        [evidence({1: 0.0, 2: -1.0}, {5: 0.0, 6: -2.0}), evidence({2: 0.0, 1: -4.0}, {5: 0.0, 6: -2.0})], 100
    )
    assert [scores_of(found, 0), scores_of(found, 1)] == [{2: 0, 1: -3}, {5: 0, 6: -2}]


def test_a_candidate_that_one_copy_does_not_list_is_behind_and_not_lost():
    found = summed([evidence({1: 0.0, 2: -1.0}), evidence({3: 0.0, 2: -1.0})], 100)
    assert found.ids[0, 0] == 2 and scores_of(found, 0).keys() == {1, 2, 3}


def test_evidence_of_another_length_is_added_where_its_anchors_place_it():
    sure = [{token: 0.0, 0: -9.0} for token in range(10, 15)]
    first = evidence(*sure[:3], {1: 0.0, 2: -1.0}, *sure[3:])
    found = summed([first, evidence(*sure[1:3], {2: 0.0, 1: -4.0}, *sure[3:])], 100)
    assert found.ids[:, 0].tolist() == [10, 11, 12, 2, 13, 14]


def test_copies_share_the_secret_and_the_first_is_the_single_send(tiny_model):
    attacked(tiny_model, Telling(), Watching(), limit=1)
    alone = Watching.seen[-1]
    attacked(tiny_model, Telling(), Watching(), limit=1, sends=5)
    secrets, noises = zip(*(copy.text.split() for copy in Watching.seen[-1].copies), strict=True)
    assert not alone.later and Watching.seen[-1].text == alone.text
    assert (len(set(secrets)), len(set(noises))) == (1, 5)


def test_an_attack_that_reads_the_copies_is_shown_no_mean(tiny_model):
    attacked(tiny_model, "gaussian", Watching(), limit=1, sends=5)
    assert [len(view.copies) for view in Watching.seen] == [1, 5]  # the control, and the defense


def test_a_defense_that_repeats_itself_costs_two_copies(tiny_model):
    attacked(tiny_model, Counted(), Watching())
    once = len(Counted.calls)
    attacked(tiny_model, Counted(), Watching(), sends=10)
    assert len(Counted.calls) - 2 * once == 16 and not any(view.later for view in Watching.seen)


@pytest.mark.parametrize(
    ("use", "parts"),
    [
        (lambda key: key.generator(), set()),
        (lambda key: key.generator().random(), {"noise"}),
        (lambda key: key.generator().spawn(1), {"noise"}),
        (lambda key: key.secret_generator(), {"secret"}),
    ],
)
def test_only_a_draw_counts_as_a_use_of_the_noise(use, parts):
    use(key := ob.Key.random())
    assert parts_read(key) == parts


CELLS = [("gaussian:scale=3", "knn"), (Synonyms(), "context:prior=0"), ("drop:share=0.7", "vote")]


@pytest.mark.parametrize(("defense", "attack"), CELLS, ids=str)
def test_batch_size_and_order_change_nothing(tiny_model, tmp_path, defense, attack):
    files = write_sentences(tmp_path, 8)

    def recovered(**settings):
        record = ob.run(defense, attack, model=tiny_model, out=None, sends=4, save_samples=True, **files, **settings)[
            -1
        ]
        return {sample.saved["prompt"]: sample.saved["recovered"] for sample in record.samples}

    together = recovered()
    data = tmp_path / str(files["data"])
    data.write_text("\n".join(reversed(data.read_text().splitlines())))
    assert len(together) == 8 and recovered(batch_size=1) == together


class Interrupted(Nearest):
    result_version = 1
    left: ClassVar[list] = [math.inf]

    def recover(self, view):
        self.left[0] -= 1
        if self.left[0] < 0:
            raise KeyboardInterrupt
        return super().recover(view)


def test_a_resumed_run_gives_the_same(tiny_model, tmp_path):
    settings = write_sentences(tmp_path, 8) | {"model": tiny_model, "sends": 3, "batch_size": 2}
    whole = ob.run("gaussian:scale=3", Interrupted(), out=None, **settings)[-1]
    Interrupted.left[0] = 8 + 4 * 3 + 1  # the control, and two batches
    with pytest.raises((KeyboardInterrupt, ob.Interrupted)):
        ob.run("gaussian:scale=3", Interrupted(), out=tmp_path / "runs", **settings)
    Interrupted.left[0] = 4 * 3
    assert ob.run("gaussian:scale=3", Interrupted(), out=tmp_path / "runs", **settings)[-1].samples == whole.samples


@pytest.mark.parametrize("sends", [0, -1, 101, 1.5, "ten", "1+", "2+2", []])
def test_a_bad_number_of_sends_is_refused(sends):
    with pytest.raises(ob.InputError, match="sends"):
        ob.run("drop", "read", sends=sends, out=None)


def test_auto_enters_the_vote_only_where_there_are_copies(tiny_model):
    records = attacked(tiny_model, "drop:share=0.7", "auto:access=table", sends="1+10")
    assert {record.spec.sends for record in records if record.labels.task == "vote"} == {10}
    assert max(record.value("leaked") or 0 for record in records if not record.is_control) > 0.9
