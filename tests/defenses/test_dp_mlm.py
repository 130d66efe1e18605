import pytest
import tiny_rewriters
import torch
from torch.testing import assert_close

from osnip_bench import Context, Key, Model, Rewrite, run
from osnip_bench.defenses import dp_mlm
from osnip_bench.defenses.dp_mlm import DpMlm, drawn_words, with_capitals
from osnip_bench.plugins.base import attach

TEXT = "  The Quick fox keeps a SECRET notebook.\n\nZork's code is A1-d2, near the river! 😀"
DRAWN = ["Quick", "fox", "keeps", "SECRET", "notebook", "Zork", "code", "A1", "d2", "near", "river", "😀"]


@pytest.fixture(scope="module")
def defense(tmp_path_factory):
    folder = tiny_rewriters.build_roberta(tmp_path_factory.mktemp("roberta"))
    defense = DpMlm(local_model=str(folder))
    attach(defense, Context(Model(folder, "cpu")))
    return defense


def test_stop_words_and_punctuation_stay_and_all_else_is_drawn(defense):
    edits = defense.rewrite(TEXT, Key.derive(0))
    assert [TEXT[edit.start : edit.end] for edit in edits] == DRAWN
    assert all(edit.text and edit.text == edit.text.strip() for edit in edits)


@pytest.mark.parametrize(
    ("original", "sent"),
    [("fox", "mcriver"), ("Fox", "Mcriver"), ("X", "Mcriver"), ("FOX", "MCRIVER"), ("7", "mcriver")],
)
def test_a_word_keeps_its_capitals(original, sent):
    assert with_capitals("McRiver", original) == sent


def test_the_model_reads_the_sentence_and_then_its_masked_copy(defense):
    hf = defense.roberta.tokenizer.hf
    inputs = [masked for *_, masked in defense.inputs("It is so. Zork is by the river. So it is.")]
    copies = ["<mask> is by the river.", " Zork is by the<mask>."]
    assert [list(masked.ids) for masked in inputs] == [hf(" Zork is by the river.", copy).input_ids for copy in copies]
    assert [masked.ids[masked.position] for masked in inputs] == [hf.mask_token_id] * 2


def test_a_mask_in_the_user_s_text_is_text(defense):
    mask = defense.roberta.tokenizer.hf.mask_token_id
    assert [masked.ids.count(mask) for *_, masked in defense.inputs("<mask> fox")] == [1, 1]


def test_the_batched_logits_are_those_of_the_model_s_own_pass(defense):
    roberta, inputs = defense.roberta, [masked for *_, masked in defense.inputs(TEXT)]
    own = torch.stack([roberta.network(torch.tensor([ids])).logits[0, position] for ids, position in inputs])
    defense.forget()
    for _ in ("fresh", "remembered"):
        assert_close(roberta.logits(inputs), own, atol=1e-4, rtol=0)
    assert_close(roberta.logits_alone(inputs[3]), own[3], atol=1e-4, rtol=0)


def test_a_huge_budget_takes_the_likeliest_word(defense):
    greedy = defense.model_copy(update={"epsilon": 1e9})
    ((*_, masked),) = defense.inputs("the fox")
    logits = defense.roberta.logits_alone(masked).masked_fill(torch.tensor(defense.roberta.barred), -torch.inf)
    assert Rewrite("the fox", greedy.rewrite("the fox", Key.derive(0))).text == (
        "the " + defense.roberta.spellings[logits.argmax()].lower()
    )


def test_every_word_of_a_sentence_beyond_the_context_is_drawn(defense):
    text = " ".join(["Zork 17 river"] * 100 + ["x" * 500, "end"])
    inputs = [masked for *_, masked in defense.inputs(text)]
    assert max(len(masked.ids) for masked in inputs) == tiny_rewriters.CONTEXT
    edits = defense.rewrite(text, Key.derive(0))
    assert [(edit.start, edit.end) for edit in edits] == drawn_words(text) and len(edits) == 302
    assert sum(edit.text == text[edit.start : edit.end] for edit in edits) < 30


def test_the_size_of_a_pass_changes_no_draw(defense, monkeypatch):
    texts = [TEXT, "", "river 12 fox", TEXT[::-1]]
    together = defense.rewrite_batch(texts, [Key.derive(row) for row in range(4)])
    for name in ("BATCH_TOKENS", "WORDS_AT_ONCE", "REMEMBERED_STATES"):
        monkeypatch.setattr(dp_mlm, name, 3)
    defense.forget()
    assert [defense.rewrite(text, Key.derive(row)) for row, text in enumerate(texts)] == together
    assert len(defense.roberta.remembered) == 3


def test_a_prompt_spends_epsilon_for_each_word(defense):
    assert defense.epsilon_spent(TEXT) == 100 * len(DRAWN)
    assert defense.details()["epsilon_per_word"] == 100 and defense.variant() == "ε=100 for each word"


def test_an_attack_s_record_has_the_budget_of_a_prompt(defense, tiny_model, tmp_path):
    (tmp_path / "prompts.txt").write_text("the fox\nthe quick brown fox")
    records = run(
        f"dp-mlm:local_model={defense.local_model}", "knn", model=tiny_model, data=tmp_path / "prompts.txt", out=None
    )
    (record,) = (record for record in records if not record.is_control)
    assert record.details["defense"]["epsilon_per_prompt"] == {"mean": 200, "most": 300}
