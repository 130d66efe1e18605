"""Cape's mathematics, its batched BERT, and the text that it writes."""

from collections import Counter

import numpy as np
import pytest
import tiny_bert
import torch
from scipy.stats import chisquare
from torch.testing import assert_close

from osnip_bench import Context, InputError, Key, Model, Rewrite
from osnip_bench.defenses.cape import Cape, contextual_fit, nearness, piece_edits, probabilities, sample
from osnip_bench.plugins.base import attach

UTILITIES = np.array([1, 0.55, 0.5, 0.1, 0])
TEXT = "The Quick foxes keep a SECRET notebook, near the river."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_bert.build(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def cape(folder):
    def make(**options):
        defense = Cape(**{"local_model": str(folder)} | options)
        attach(defense, Context(Model(folder, "cpu")))
        return defense

    return make


def sent(defense, text, seed=0):
    return Rewrite(text, defense.rewrite(text, Key.derive(seed))).text


def one_pass(bert, ids, position):
    """The logits of all candidates, through transformers' own forward pass."""
    hf = bert.tokenizer.hf
    copy = [hf.cls_token_id, *ids[:position], hf.mask_token_id, *ids[position + 1 :], hf.sep_token_id]
    return bert.network(torch.tensor([copy])).logits[0, position + 1, bert.candidates]


def test_the_worked_probabilities():
    assert probabilities(UTILITIES, 6, 4) == pytest.approx([0.7702, 0.0926, 0.0926, 0.0223, 0.0223], abs=5e-5)


def test_equal_utilities_and_huge_budgets_give_distributions():
    assert probabilities(np.ones(4), 6, 50) == pytest.approx([0.25] * 4)
    assert probabilities(UTILITIES, 1e300, 4) == pytest.approx([1, 0, 0, 0, 0])


def test_the_two_parts_of_the_utility():
    assert contextual_fit(np.array([-30.0, -5, 0, 12]), 10) == pytest.approx([0, 0.25, 0.5, 1])
    assert nearness(np.array([1.0, 2, 5])) == pytest.approx(np.exp([0, -0.25, -1]))


def test_the_sampler_follows_the_exact_distribution():
    high, middle, low = np.exp(3 * np.array([1, 0.525, 0.05]))
    exact = np.array([high, middle / 2, middle / 2, low / 2, low / 2]) / (high + middle + low)
    generator = Key.derive(0).generator()
    counts = np.bincount([sample(UTILITIES, 6, 4, generator) for _ in range(10_000)])
    assert chisquare(counts, 10_000 * exact).pvalue > 0.001


def test_a_rewrite_follows_the_distribution_that_the_algorithm_gives(cape):
    defense, draws = cape(epsilon=10, clip=3, buckets=8), 2000
    bert, ids = defense.bert, defense.bert.tokenizer.encode("the dog")
    table = bert.network.get_input_embeddings().weight.double()
    d = (table[bert.candidates] - table[ids[1]]).norm(dim=1)
    utilities = ((one_pass(bert, ids, 1).clamp(-3, 3) + 3) / 6).sqrt() * (-d / d.max()).exp()
    expected = Counter()
    for token, chance in zip(bert.candidates, probabilities(utilities.numpy(), 10, 8), strict=True):
        expected["the " + bert.spellings[token].removeprefix("##")] += draws * chance
    counts = Counter(sent(defense, "the dog", seed) for seed in range(draws))
    common = [text for text in expected if expected[text] >= 5]
    observed, exact = [counts[text] for text in common], [expected[text] for text in common]
    assert chisquare([*observed, draws - sum(observed)], [*exact, draws - sum(exact)]).pvalue > 0.001


def test_batches_equal_one_full_pass_for_each_position(cape):
    bert = cape().bert
    ids = bert.tokenizer.encode(" ".join([TEXT] * 3))
    table = bert.network.get_input_embeddings().weight
    assert 32 < len(ids) <= bert.longest
    for position, (logits, distances) in zip(range(len(ids)), bert.scores(ids, range(len(ids)), 512), strict=True):
        assert_close(logits, one_pass(bert, ids, position), atol=1e-4, rtol=0)
        assert_close(distances, (table[bert.candidates] - table[ids[position]]).norm(dim=1))


@pytest.mark.parametrize(("position", "start"), [(0, 0), (6, 4), (11, 7)])
def test_a_window_is_centred_on_its_mask_where_the_text_allows(cape, position, start):
    bert, ids = cape().bert, list(range(50, 62))
    [(logits, _)] = bert.scores(ids, [position], 5)
    assert_close(logits, one_pass(bert, ids[start : start + 5], position - start), atol=1e-4, rtol=0)


def test_special_and_unused_tokens_are_no_candidates(cape):
    bert = cape().bert
    assert set(bert.spellings) - {bert.spellings[token] for token in bert.candidates} == set(tiny_bert.SPECIAL)


def test_only_stop_words_and_ascii_punctuation_are_spared(cape):
    text = "The dog, AND a fox 日 —"
    starts = {edit.start for seed in range(5) for edit in cape(epsilon=0.01).rewrite(text, Key.derive(seed))}
    assert starts == {text.index(token) for token in ("dog", "fox", "日", "—")}


def test_a_token_drawn_as_itself_keeps_the_users_characters(cape):
    assert cape(epsilon=1e4, logit_exponent=0).rewrite("Álice  KEEPS\ta Café [MASK]", Key.derive(0)) == []


@pytest.mark.parametrize(
    ("sampled", "expected"),
    [
        (["a", "fox", "##ed"], "A Foxed"),
        (["a", "fox", "dog"], "A Fox dog"),
        (["a", "dog", "##es"], "A doges"),
        (["a", "##ing", "##es"], "A inges"),
        (["a", "fox", "!"], "A Fox!"),
    ],
)
def test_pieces_are_written_in_place(sampled, expected):
    edits = piece_edits("A Foxes", [(0, 1), (2, 5), (5, 7)], ["a", "fox", "##es"], sampled)
    assert Rewrite("A Foxes", edits).text == expected


def test_a_word_does_not_run_into_its_neighbours():
    edits = piece_edits("I’m", [(0, 1), (1, 2), (2, 3)], ["i", "’", "m"], ["i", "dog", "m"])
    assert Rewrite("I’m", edits).text == "I dog m"


def test_the_tokens_of_one_character_make_one_edit():
    edits = piece_edits("한", [(0, 1)] * 3, ["ᄒ", "##ᅡ", "##ᆫ"], ["dog", "##s", "fox"])
    assert Rewrite("한", edits).text == "dogs fox"


@pytest.mark.parametrize("text", ["", " \n", "\x00\u200b", "Of the ... and?"])
def test_a_text_with_nothing_to_replace_stays(cape, text):
    assert sent(cape(), text) == text


@pytest.mark.parametrize("text", ["notebook " * 300, "👩‍👩‍👧 한국어 e\u0301 İß ﬁ [MASK] [SEP] " + "x" * 200])
def test_long_and_strange_texts_are_rewritten_to_their_end(cape, text):
    assert sent(cape(epsilon=0.01), text).split()[-5:] != text.split()[-5:]


def test_the_key_alone_decides_and_a_sweep_shares_its_work(cape):
    first, second = cape(epsilon=1), cape(epsilon=1)
    first.bert.final_states.cache_clear()
    assert sent(first, TEXT) == sent(second, TEXT) != sent(second, TEXT, seed=1)
    assert second.bert.final_states.cache_info().misses == 1
    edits = first.rewrite_batch(["Another dog", TEXT], [Key.derive(1), Key.derive(0)])[1]
    assert edits == first.rewrite(TEXT, Key.derive(0))


@pytest.mark.parametrize("epsilon", [0, -1, float("inf"), float("nan")])
def test_a_bad_budget_is_refused_by_name(epsilon):
    with pytest.raises(InputError, match="epsilon"):
        Cape(epsilon=epsilon)


def test_a_local_model_that_is_no_bert_is_refused(cape, tiny_folder):
    with pytest.raises(InputError, match="Give a BERT"):
        cape(local_model=str(tiny_folder))


def test_the_record_has_the_window_and_the_revision(cape, folder):
    defense = cape(context=32)
    assert defense.options()["context"] == 32
    assert defense.fingerprint() == {"local_model": Model(folder).revision}


@pytest.mark.real
def test_with_bert_base(cape):
    defense = cape(local_model=Cape().local_model, epsilon=1)
    bert, text = defense.bert, "The capital of France is Paris. 한국어"
    ids = bert.tokenizer.encode(text)
    [(logits, _)] = bert.scores(ids, [5], 512)
    assert_close(logits, one_pass(bert, ids, 5), atol=1e-3, rtol=0)
    assert bert.spellings[bert.candidates[logits.argmax()]] == "paris"
    assert len(bert.candidates) == 30522 - 994 - 5
    assert "Paris" not in sent(defense, text)
