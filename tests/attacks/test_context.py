import re

import pytest
import torch
from attack_checks import WORDS, RandomWords, attacked

from osnip_bench import TextDefense
from osnip_bench.attacks._shared.word_slots import Candidates, Slot, guesses_of


class Synonyms(TextDefense):
    """Each word becomes one of two others, or is dropped."""

    dropped: float = 0

    def rewrite(self, text, key):
        generator = key.generator()

        def replace(word):
            if word[0] not in WORDS:
                return word[0]
            other = WORDS[(WORDS.index(word[0]) + 1) % len(WORDS)]
            return "" if generator.random() < self.dropped else other + generator.choice(["x", "z"])

        return re.sub(r"\w+", replace, text)


class Stated(Synonyms):
    def likelihoods(self, received):
        if received[:-1] in WORDS and received[-1] in "xz":
            return {WORDS[WORDS.index(received[:-1]) - 1]: 0.5}
        return {} if received in WORDS else {received: 1}


class Misstated(Synonyms):
    def likelihoods(self, received):
        return {received: 1}


class Slow(Synonyms):
    slow = True


@pytest.mark.parametrize(
    ("defense", "least", "samples"),
    [(Synonyms(), 0.9, True), (Synonyms(dropped=0.3), 0.45, True), (Stated(), 1, False), (Misstated(), 0.9, True)],
)
def test_it_undoes_a_table_of_synonyms(tiny_model, defense, least, samples):
    *_, knn, context = attacked(tiny_model, defense, ["knn", "context:words=4000"])
    # Each synonym is another of the words with one more letter, and is read as that word where the prompt has both.
    assert knn.value("leaked") < 0.15 < least <= context.value("leaked")
    assert (0 < context.details["attack"]["sampled_words"] <= 4000) == samples


def test_it_stays_at_the_floor_under_random_words(tiny_model):
    *_, knn, context = attacked(tiny_model, RandomWords(), ["knn", "context:words=4000"])
    assert context.value("leaked") <= knn.value("leaked") + 0.04  # random words of so few meet the true ones by chance


def test_a_slow_defense_gets_a_small_sample(tiny_model):
    details = attacked(tiny_model, Slow(), "context")[-1].details["attack"]
    assert (details["own_texts"], details["sampled_words"]) == (12, 0)


def test_guesses_keep_the_received_positions_where_the_words_fit(tiny_model):
    tokenizer = tiny_model.tokenizer
    short, long = tokenizer.encode(" the"), tokenizer.encode(" Zork")

    def guesses(received, word):
        slot = Slot(received, Candidates({word[0]: word}, torch.zeros(1)))
        return guesses_of([slot], torch.tensor([word[:1]]), tokenizer)

    assert guesses(long, short)[:, 0].tolist() == tokenizer.encode(" ") * (len(long) - 1) + short
    assert guesses(short, long) == " Zork"


def test_it_declines_a_defense_that_shreds_words(tiny_model):
    from osnip_bench.testing.gauntlet import Dotted

    assert "a case for decipher" in attacked(tiny_model, Dotted(), "context")[1].reason
