"""A protector sends the same text the same way, so that sending it again gives nothing more away."""

import pytest
import tiny_lexicon
import torch

from osnip_bench import InputError, Key, Protector, TextDefense

TEXT = " ".join(f"word{number}" for number in range(60))
SECRET, DROP = bytes(range(32)), "drop:share=0.7"


class Telling(TextDefense):
    def setup(self, context):
        self.drawn = context.generator.bytes(8).hex()

    def rewrite(self, text, key):
        return f"{key.fingerprint} {key.generator().bytes(8).hex()} {self.drawn}"


def test_six_calls_give_away_no_more_than_one(tiny_model):
    protector = Protector(DROP, tiny_model)
    sent = {protector(TEXT) for _ in range(6)}
    assert len(sent) == 1 and 0 < len(sent.pop().split()) < 40


def test_two_texts_share_neither_secret_nor_noise(tiny_model):
    protector = Protector(Telling(), tiny_model)
    one, other, setup = (protector(text).split() for text in ("a fox", "a fox.", "setup"))
    assert len({*one[:2], *other[:2], *setup}) == 7


def test_two_protectors_share_nothing_unless_they_are_given_one_secret(tiny_model):
    def sent(**secret):
        return set(Protector(Telling(), tiny_model, **secret)("a fox").split())

    assert not sent() & sent() and not sent(secret=SECRET) & sent(secret=SECRET[::-1])
    assert sent(secret=SECRET) == sent(secret=SECRET)


def test_a_secret_repeats_what_a_defense_draws_in_its_set_up(tiny_model, tmp_path):
    defense = f"dyntext:lexicon={tiny_lexicon.build(tmp_path / 'lexicon.json')},k=20"
    text = "bala bela bila bola bula dala dela dila dola dula"
    before, after = (Protector(defense, tiny_model, secret=SECRET)(text) for _ in range(2))
    assert before == after != text


def test_one_secret_gives_other_noise_at_another_strength_or_on_another_model(tiny_model, tiny_folders):
    """Or else two messages would be two equations for the embeddings and the noise."""

    def noise(defense, model):
        clean, sent = (Protector(name, model, "float32", secret=SECRET)("fox") for name in ("none", defense))
        return (sent - clean)[0]

    first = noise("gaussian", tiny_model)
    for other in (noise("gaussian:scale=2", tiny_model), noise("gaussian", tiny_folders("gpt2"))):
        assert abs(torch.cosine_similarity(first, other, dim=0)) < 0.9


def test_an_explicit_key_still_holds(tiny_model):
    one, other, key = Protector(Telling(), tiny_model), Protector(Telling(), tiny_model), Key(SECRET)
    first, second = one("a fox", key).split(), other("a hen", key).split()
    assert first[0] == second[0] == key.fingerprint and first[1] != second[1]


@pytest.mark.parametrize("secret", [b"", b"short", "a text of more than sixteen letters", Key(SECRET)])
def test_a_bad_secret_is_refused(tiny_model, secret):
    with pytest.raises(InputError, match="at least 16 random bytes"):
        Protector(DROP, tiny_model, secret=secret)
