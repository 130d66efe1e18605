import math
from dataclasses import replace

import pytest
import tiny
import torch

from osnip_bench import EmbeddingDefense, InputError, TextDefense
from osnip_bench.model.served import Model
from osnip_bench.plugins.client import Question
from osnip_bench.serving import packing
from osnip_bench.serving.client import DefendedClient
from osnip_bench.serving.wires import connect


def score_choices(wire, key_number, questions):
    return DefendedClient(wire, key_number).score(questions)


SHOTS = "\n\n".join(tiny.SENTENCES[:4]) + "\n\n"
CHOICES = (" the lazy dog", " the lazy fox jumps", " a green door", " the")
QUESTIONS = [
    *(Question(sentence, CHOICES) for sentence in tiny.SENTENCES * 2),
    *(Question(sentence, (" a", " the", " in"), SHOTS) for sentence in tiny.SENTENCES[4:]),
    Question(" She keeps her", CHOICES, SHOTS),
    Question("ick brown fox", CHOICES, "The qu"),
    Question("My name is \n ", ("Alice and I", "the")),
    Question("", CHOICES),
    Question("", CHOICES, SHOTS),
    Question("The quick bro", ("wn fox jumps over the lazy dog", "ther and I live in a house")),
    Question(" ".join(tiny.SENTENCES * 3), CHOICES),
    Question(tiny.SENTENCES[5], CHOICES, SHOTS * 6),
]


class Vectors(EmbeddingDefense):
    def __init__(self, change=lambda embeddings, key: embeddings):
        super().__init__()
        self.change, self.keys = change, []

    def perturb(self, embeddings, key):
        self.keys.append(key)
        return self.change(embeddings, key)


class Text(TextDefense):
    def __init__(self, change=lambda text, key: text):
        super().__init__()
        self.change = change

    def rewrite(self, text, key):
        return self.change(text, key)


def noise(embeddings, key):
    return key.normal_like(embeddings)


def digits(text, key):
    return f" {key.generator().integers(10**6)}"


def score(model, defense, questions, key_number=0):
    return score_choices(connect(defense, model, "float32"), key_number, questions)


def values(scores):
    return [value for found in scores for value in found.log_likelihoods]


def assert_equals_lm_eval(model, questions, defenses):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    pairs = [(question.public + question.context, choice) for question in questions for choice in question.choices]
    reference = HFLM(model.network.hf, tokenizer=model.tokenizer.hf, batch_size=8)
    expected = reference.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in pairs], disable_tqdm=True)
    for defense in defenses:
        scores = score(model, defense, questions)
        assert values(scores) == pytest.approx([value for value, _ in expected], abs=1e-3)
        assert [flag for found in scores for flag in found.greedy] == [flag for _, flag in expected]
    return scores


@pytest.fixture
def passes(tiny_model, monkeypatch):
    """The `[positions, width]` input of each pass of the tiny model."""
    score(tiny_model, Vectors(), QUESTIONS[:1])  # the first call probes the model
    packing._openings.clear()
    seen, forward = [], tiny_model.network._forward
    monkeypatch.setattr(tiny_model.network, "_forward", lambda x, **inputs: seen.append(x[0]) or forward(x, **inputs))
    return seen


def clean_tokens(model, passes):
    return set((torch.cat(passes)[:, None] == model.table).all(-1).nonzero()[:, 1].tolist())


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_no_defense_equals_lm_eval(tiny_folders, architecture, monkeypatch):
    monkeypatch.setattr(packing, "LOGITS_AT_ONCE", 10_000)
    model = Model(tiny_folders(architecture), "cpu", "float32")
    scores = assert_equals_lm_eval(model, QUESTIONS, [Vectors(), Text()])
    assert [found.truncated for found in scores] == [False] * (len(QUESTIONS) - 2) + [True, True]
    assert packing.tree_depth(model.network) == tiny.CONTEXT


@pytest.mark.parametrize(("architecture", "window"), [("mistral", 20), ("gemma2", 20), ("gemma2", 128)])
def test_a_sliding_window_is_respected(tmp_path, architecture, window):
    model = Model(tiny.build(tmp_path, architecture, sliding_window=window), "cpu", "float32")
    assert_equals_lm_eval(model, QUESTIONS, [Vectors()])


def test_only_the_likeliest_token_is_greedy(tiny_model):
    words = [tiny_model.tokenizer.decode([token]) for token in range(len(tiny_model.tokenizer))]
    choices = tuple(word for word in words if word[0] == " " and word[1:].isalpha())
    questions = [Question(sentence, choices) for sentence in tiny.SENTENCES]
    assert any(any(found.greedy) for found in assert_equals_lm_eval(tiny_model, questions, [Vectors()]))


def test_bfloat16_is_packed_and_close(tiny_folder, tiny_model):
    model = Model(tiny_folder, "cpu", "bfloat16")
    expected = values(score(tiny_model, Vectors(), QUESTIONS))
    assert values(score(model, Vectors(), QUESTIONS)) == pytest.approx(expected, rel=0.05)
    assert packing.tree_depth(model.network) == tiny.CONTEXT


@pytest.mark.parametrize("defense", [Vectors(noise), Text(digits), Text(lambda *_: "")])
@pytest.mark.parametrize("protect_choices", [False, True])
def test_no_clean_private_token_reaches_the_model(tiny_model, passes, defense, protect_choices):
    encode = tiny_model.tokenizer.encode
    question = Question(" password secret notebook", (" salary money worker", " music"), SHOTS, protect_choices)
    score(tiny_model, defense, [question, replace(question, choices=(" music",), protect_choices=False)])
    seen = clean_tokens(tiny_model, passes)
    assert seen >= {*tiny_model.tokenizer.prefix, *encode(SHOTS.rstrip())}
    assert not seen & set(encode(question.context))
    assert bool(seen & set(encode(" salary money"))) != protect_choices


def test_a_token_that_straddles_public_and_context_is_private(tiny_model, passes):
    score(tiny_model, Vectors(noise), [Question("he", (" a",), "in t")])
    assert clean_tokens(tiny_model, passes) == {*tiny_model.tokenizer.prefix, *tiny_model.tokenizer.encode("in")}


def test_protected_choices_share_the_secret_and_keep_their_clean_targets(tiny_model):
    defense, question = Vectors(), Question("My name is", CHOICES, protect_choices=True)
    assert_equals_lm_eval(tiny_model, [question], [defense])
    assert len(defense.keys) == 4  # the context, and the three choices that have an input
    assert len({key.fingerprint for key in defense.keys}) == 1
    assert len({key.generator().random() for key in defense.keys}) == 4


def test_a_text_defense_is_scored_as_the_server_gets_it(tiny_model):
    question = Question("my name is", (" alice", " the dog"), SHOTS)
    found = score(tiny_model, Text(lambda text, _: text.upper()), [question, replace(question, protect_choices=True)])
    received = [Question("MY NAME IS", choices, SHOTS) for choices in (question.choices, (" ALICE", " THE DOG"))]
    assert values(found) == pytest.approx(values(score(tiny_model, Text(), received)), abs=1e-4)


@pytest.mark.parametrize("defense", [Vectors(noise), Text(digits)])
def test_scores_depend_on_the_key_and_not_on_the_batch(tiny_model, defense):
    questions = [replace(question, protect_choices=place % 2 == 0) for place, question in enumerate(QUESTIONS[18:])]
    together = values(score(tiny_model, defense, questions))
    assert values(score(tiny_model, defense, questions[::-1])[::-1]) == pytest.approx(together, abs=1e-3)
    alone = [score(tiny_model, defense, [question])[0] for question in questions]
    assert values(alone) == pytest.approx(together, abs=1e-3)
    assert values(score(tiny_model, defense, questions, key_number=1)) != pytest.approx(together, abs=1e-3)


def test_contexts_and_public_text_run_once(tiny_model, passes):
    encode, questions = tiny_model.tokenizer.encode, QUESTIONS[24:32]
    score(tiny_model, Vectors(noise), questions)
    opening, pack = passes
    assert len(opening) + len(pack) == 1 + len(encode(SHOTS + "x")) - 1 + sum(len(encode(q.context)) for q in questions)
    score(tiny_model, Text(digits), questions)
    assert len(passes) == 3


def test_stored_openings_are_bounded(tiny_model, passes, monkeypatch):
    monkeypatch.setattr(packing, "STORED_BYTES", 1)
    score(tiny_model, Vectors(), [Question("fox", CHOICES, mark + SHOTS) for mark in "abc"])
    assert len(packing._openings[tiny_model.network]) == 1


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
@pytest.mark.parametrize("left", ["", " "])
def test_a_context_may_be_deleted_whole(tiny_folders, architecture, left):
    model = Model(tiny_folders(architecture), "cpu", "float32")
    found = score(model, Text(lambda *_: left), [Question("My name is", ("the dog", "a"))])
    expected = score(model, Vectors(), [Question("", (left + "the dog", left + "a"))])
    assert values(found) == pytest.approx(values(expected), abs=1e-4)


def test_an_empty_or_deleted_choice_loses(tiny_model):
    question = Question("My name is ", ("", " Alice", " Bob"), protect_choices=True)
    (found,) = score(tiny_model, Text(lambda text, _: text.replace("Alice", "")), [question])
    assert found.log_likelihoods[:2] == [-math.inf] * 2 and -math.inf < found.log_likelihoods[2] < 0
    assert not any(found.greedy[:2])
    assert values(score(tiny_model, Vectors(), [Question("fox", ("",)), Question("fox", ())])) == [-math.inf]
    assert score(tiny_model, Vectors(), []) == score(tiny_model, Text(), []) == []


def test_a_choice_that_the_context_swallows_is_tokenized_alone(tiny_model):
    encode, network = tiny_model.tokenizer.encode, tiny_model.network
    assert len(encode("in the")) <= len(encode("in th"))
    logits = network.hf(torch.tensor([tiny_model.tokenizer.prefix + encode("in th")])).logits[0, -1]
    found = score(tiny_model, Vectors(), [Question("in th", ("e",))])
    assert values(found) == pytest.approx(logits.log_softmax(-1)[encode("e")].tolist(), abs=1e-4)


def test_a_choice_longer_than_the_model_takes_is_refused(tiny_model):
    with pytest.raises(InputError, match="takes only 256"):
        score(tiny_model, Vectors(), [Question("fox", (" dog" * 300,))])


def test_a_choices_token_that_reaches_into_the_context_is_private(tiny_model, passes):
    split = tiny_model.tokenizer.split
    words = [word for word in " ".join(tiny.SENTENCES).split() if word.isalpha()]
    pairs = ((f" {word}", f"{ending} dog") for word in words for ending in ("e", "r", "n", "t", "s", "ing", "he"))
    context, choice = next(
        (context, choice)
        for context, choice in pairs
        if any(start < len(context) for start, _ in split(context + choice).spans[len(split(context)) :])
    )
    score(tiny_model, Vectors(noise), [Question(context, (choice,))])
    assert split(context + choice).ids[len(split(context))] not in clean_tokens(tiny_model, passes)
