import numpy as np
import pytest
import tiny_rewriters
import torch
from tiny import SENTENCES

from osnip_bench import Context, Key, Model
from osnip_bench.defenses import dp_prompt
from osnip_bench.defenses.dp_prompt import DpPrompt, windows
from osnip_bench.plugins.base import attach

TEXTS = [*SENTENCES[:4], "Zork", "17 rivers. " * 6]


@pytest.fixture(scope="module")
def defense(tmp_path_factory):
    folder = tiny_rewriters.build_t5(tmp_path_factory.mktemp("t5"))
    defense = DpPrompt(local_model=str(folder))
    attach(defense, Context(Model(folder, "cpu")))
    return defense


def keys(count):
    return [Key.derive(row) for row in range(count)]


def test_the_model_reads_the_paper_s_template(defense):
    expected = defense.t5.tokenizer.hf(f"Document : {TEXTS[0]}\nParaphrase of the document :").input_ids
    assert defense.t5.inputs(TEXTS[0]) == [expected]


def test_an_end_of_text_in_the_user_s_text_ends_nothing(defense):
    (source,) = defense.t5.inputs("a </s> b")
    assert source.index(defense.t5.end) == len(source) - 1


def test_a_batch_writes_what_the_model_s_own_passes_give_for_each_text(defense):
    t5, ended = defense.t5, set()
    for (window,), key in zip(defense.paraphrase(TEXTS, keys(6)), keys(6), strict=True):
        generator, written = np.random.default_rng(key.generator().integers(2**63, size=4)), []
        while len(written) < len(window.source) and t5.end not in written:
            output = t5.network(torch.tensor([window.source]), decoder_input_ids=torch.tensor([[0, *written]]))
            logits = output.logits[0, -1, : len(t5.tokenizer)].clamp(-19.2271, 7.4832).numpy()
            scores = logits / 0.534206 + generator.gumbel(size=len(logits))
            written.append(int(np.where(t5.barred(written), -np.inf, scores).argmax()))
        assert window.written == written
        ended.add(len(written))
    assert len(ended) > 2  # so rows left the batch at several steps


def test_settling_every_draw_alone_changes_nothing(defense, monkeypatch):
    together = defense.rewrite_batch(TEXTS[3:5], keys(2))
    monkeypatch.setattr("osnip_bench.defenses._shared.clipped_sampling.NEAR_TIE", 1e9)
    assert defense.rewrite_batch(TEXTS[3:5], keys(2)) == together


def test_a_model_that_would_stop_at_once_still_writes_something(defense, monkeypatch):
    t5, step = defense.t5, defense.t5.step

    def eager_to_stop(*arguments):
        logits, cache = step(*arguments)
        logits = torch.where(torch.tensor(t5.blank), 0.0, -19.0).repeat(len(logits), 1)
        logits[:, t5.end] = 7
        return logits, cache

    monkeypatch.setattr(t5, "step", eager_to_stop)
    ((window,),) = defense.paraphrase(["Zork"], keys(1))
    assert len(window.written) == 3 and window.written[-1] == t5.end and t5.text(window.written)


@pytest.mark.parametrize("text", ["\u200b", "我的密码", "\x00"])
def test_what_the_model_cannot_read_does_not_pass(defense, text):
    sent = defense.rewrite(text, Key.derive(0))
    assert sent and text not in sent


def test_a_long_text_is_paraphrased_window_by_window(defense, monkeypatch):
    monkeypatch.setattr(dp_prompt, "LONGEST", 32)
    t5, text = defense.t5, " ".join([*SENTENCES, "x" * 60])
    (parts,) = defense.paraphrase([text], keys(1))
    assert len(parts) > 4 and all(len(part.written) <= len(part.source) <= 32 for part in parts)
    inner = slice(len(t5._before), -len(t5._after))
    assert [token for part in parts for token in part.source[inner]] == t5.tokenizer.encode(text)
    assert defense.rewrite(text, Key.derive(0)) == " ".join(t5.text(part.written) for part in parts)
    assert defense.epsilon_spent(text) == 100 * sum(len(part.source) for part in parts)


def test_windows_end_with_a_sentence_or_else_with_a_word():
    text = "a b c. d e fg hijklmno"
    spans = [(place, place + 1) for place, character in enumerate(text) if character != " "]
    cut = [text[spans[window][0][0] : spans[window][-1][1]] for window in windows(text, spans, 5)]
    assert cut == ["a b c.", "d e fg", "hijkl", "mno"]


def test_the_record_states_the_budget(defense):
    assert defense.epsilon_spent(" \n") == 0
    assert defense.details()["epsilon_per_token"] == 100 and defense.variant() == "ε=100 for each token"
