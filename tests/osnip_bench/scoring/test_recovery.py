import pytest
import torch

from osnip_bench import STOP_WORDS, Message, Prompt, Rewrite, Secret, Tokens
from osnip_bench.data.words import folded_words
from osnip_bench.scoring.exposure import exposure, rouge_l
from osnip_bench.scoring.recovery import Reconstruction, Truth, guessing_floor, read_guesses, score

# the| Al|ice| owes| 12| 34|.
PROMPT = Prompt("the Alice owes 12 34.", (Secret(4, 9, "name"), Secret(15, 20, "number")))
TOKENS = Tokens(list(range(1, 8)), [(0, 3), (3, 6), (6, 9), (9, 14), (14, 17), (17, 20), (20, 21)])
TRUTH = Truth(PROMPT, Message(TOKENS, torch.empty(0)), STOP_WORDS)


def test_every_rate_on_a_worked_case():
    ranks = [1, 1, 5, 6, 10, 11, 1]
    ranked = [[token * (place == rank) for place in range(1, 11)] for token, rank in enumerate(ranks, 1)]
    assert score(TRUTH, Reconstruction("OWES owes ALICE, 12 43", ranked)) == {
        "top1": (3, 7),
        "top5": (4, 7),
        "top10": (6, 7),
        "content": (1, 5),
        "leaked": (3, 4),
        "secret": (1, 2),
        "secret/name": (1, 1),
        "secret/number": (0, 1),
        "exposed": (2, 2),
        "exposed/name": (1, 1),
        "exposed/number": (1, 1),
        "prompt": (0, 1),
    }


def test_case_and_spacing_hide_neither_secret_nor_prompt():
    shares = score(TRUTH, Reconstruction("THE al ice owes 1234 .", None))
    assert (shares["secret"], shares["prompt"]) == ((2, 2), (1, 1))
    assert "top1" not in shares


def test_a_repeated_word_must_be_found_as_often():
    truth = Truth(Prompt("fox fox fox"), TRUTH.message, STOP_WORDS)
    assert score(truth, Reconstruction("fox", None))["leaked"] == (1, 3)


def test_a_text_is_cut_at_twice_the_received_or_the_clean_length(tiny_model):
    assert read_guesses(" the" * 50, 3, tiny_model.tokenizer).text == " the" * 6
    assert read_guesses(" the" * 50, 3, tiny_model.tokenizer, clean=10).text == " the" * 20


def test_the_floor_guesses_the_most_frequent_tokens(tiny_model):
    floor = guessing_floor([Prompt(" the the the fox")], tiny_model.tokenizer, STOP_WORDS)
    tokens = len(tiny_model.tokenizer.encode(" the the the fox"))
    assert floor == {"top1": 3 / tokens, "top5": 1, "top10": 1, "content": 0, "leaked": 0, "prompt": 0}


def test_exposure_of_vectors():
    clean = torch.eye(7)
    sent = clean * torch.tensor([1, 1, -1, 1, 2, 1, 1])[:, None]
    shares = exposure(Truth(PROMPT, Message(TOKENS, sent), STOP_WORDS), clean)
    assert shares == {"cosine": (5, 7), "same_length": (6, 7), "untouched": (3, 5), "untouched_content": (3, 5)}


def test_exposure_of_text():
    message = Message(TOKENS, torch.empty(0), Rewrite(PROMPT.text, "the Bob owes 12 34."))
    shares = exposure(Truth(PROMPT, message, STOP_WORDS), torch.empty(0))
    assert shares.pop("rewritten") == (0, 1)
    assert shares == {"deleted": (0, 1), "rouge_l": (0.8, 1), "untouched": (4, 5), "untouched_content": (3, 5)}


def test_words_in_any_script():
    assert folded_words("Don’t, STRASSE 密码 42!") == ["don't", "strasse", "密", "码", "42"]
    assert rouge_l("我的密码", "密码") == pytest.approx(2 / 3)
    assert len(STOP_WORDS) == 179
