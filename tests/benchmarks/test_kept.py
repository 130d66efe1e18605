import pytest
import torch
from toys import PROMPTS, Words

from osnip_bench import TextDefense, run
from osnip_bench.data.corpora import text_hash
from osnip_bench.model.generation import Frame


@pytest.fixture
def kept(tiny_model, tmp_path):
    def kept(defense, prompts=PROMPTS, **settings):
        (tmp_path / "p.txt").write_text("\n".join(prompts))
        return run(defense, benchmark="kept:tokens=4", model=tiny_model, data=tmp_path / "p.txt", out=None, **settings)

    return kept


@pytest.mark.parametrize("group", [1, 2, 64])
def test_it_equals_the_formula_worked_through_transformers(kept, tiny_model, monkeypatch, group):
    monkeypatch.setattr("osnip_bench.benchmarks.kept.GROUP", group)
    tokenizer, hf, frame = tiny_model.tokenizer, tiny_model.network.hf, Frame.around(tiny_model.tokenizer)

    def predictions(text, answer):
        ids = frame.head + tokenizer.encode(text) + frame.tail + answer
        return hf(input_ids=torch.tensor([ids])).logits[0, -len(answer) - 1 :].double().log_softmax(-1)

    order, sums = sorted(PROMPTS, key=text_hash), torch.zeros(2)
    for text, other in zip(order, order[1:] + order[:1], strict=True):
        answer = []
        while len(answer) < 3 and (token := int(predictions(text, answer)[-1].argmax())) != tokenizer.hf.eos_token_id:
            answer.append(token)
        clean = predictions(text, answer)
        sums += torch.stack(
            [(clean.exp() * (clean - predictions(each, answer))).sum() for each in (text.upper(), other)]
        )
    control, upper = kept(Words(how="upper"))
    assert control.value("kept") == 1
    assert upper.value("kept") == pytest.approx(float(1 - sums[0] / sums[1]), abs=1e-4)


def test_another_prompt_of_the_data_keeps_nothing(kept):
    order = sorted(PROMPTS, key=text_hash)

    class Next(TextDefense):
        def rewrite(self, text, key):
            return order[(order.index(text) + 1) % len(order)]

    assert kept(Next())[1].value("kept") == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("prompts", [PROMPTS[:1], PROMPTS[:1] * 2])
def test_a_single_prompt_reads_not_applicable(kept, prompts):
    assert {(each.status, "needs two" in each.reason) for each in kept("gaussian", prompts)} == {
        ("not_applicable", True)
    }


def test_drop_deletes_its_share_of_the_words(tiny_model):
    records = run("drop:share=0+0.3+1", "knn", model=tiny_model, limit=60, out=None)[1:]
    assert [record.value("leaked") for record in records] == pytest.approx([1, 0.7, 0], abs=0.05)
