import re

import pytest
import torch
from attack_checks import WORDS, RandomWords, SomeRandomWords, at_the_floor, attacked
from toys import Words

from osnip_bench import Edit, TextDefense
from osnip_bench.attacks.bayes import rank_shares


class Substitution(TextDefense):
    words: tuple[str, ...]

    def rewrite(self, text, key):
        table = dict(zip(self.words, self.words[1:] + self.words[:1], strict=True))
        return [Edit(*word.span(), table[word[0]]) for word in re.finditer(r"\w+", text) if word[0] in table]


@pytest.fixture
def words(tiny_model):
    """Those of one token: a longer word's length shows in what is sent, whatever replaces it."""
    return tuple(word for word in WORDS if len(tiny_model.tokenizer.encode(f" {word}")) == 1)


def test_rank_shares_against_worked_values():
    hits = torch.tensor([0, 0, 3])[:, None] == torch.arange(4)
    assert rank_shares(hits) == pytest.approx([3 / 4, 1 / 4, 1 / 4, 1 / 4])


def test_it_undoes_a_fixed_substitution(tiny_model, words):
    _, _, knn, bayes = attacked(tiny_model, Substitution(words=words), ["knn", "bayes:tokens=4000"], words)
    assert knn.value("top1") < 0.2 < 0.95 < bayes.value("top1")
    assert bayes.details["attack"]["training_tokens"] == 4000


@pytest.mark.parametrize("attack", ["bayes:tokens=10", "bayes", "bayes:tokens=4000"])
@pytest.mark.parametrize("defense", [Words, SomeRandomWords])
def test_it_is_never_much_worse_than_knn(tiny_model, defense, attack):
    _, _, knn, bayes = attacked(tiny_model, defense(), ["knn", attack])
    assert bayes.value("top1") > knn.value("top1") - 0.05 > 0.4


def test_random_words_leave_it_at_the_floor(tiny_model, words):
    assert at_the_floor(attacked(tiny_model, RandomWords(), "bayes:tokens=4000", words)[1])
