import pytest
import tiny
import torch

from osnip_bench import InputError, Model
from osnip_bench.model import batches
from osnip_bench.model.generation import Frame


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_a_padded_batch_of_embeddings_generates_what_transformers_does_from_ids(tiny_folders, architecture):
    model = Model(tiny_folders(architecture), "cpu", "float32")
    prompts = [model.tokenizer.prefix + model.tokenizer.encode(text) for text in (*tiny.SENTENCES[:2], "Hi")]
    padding = list(range(len(model.tokenizer), model.config.vocab_size)) or None
    expected = [
        model.network.hf.generate(
            torch.tensor([ids]), max_new_tokens=8, do_sample=False, eos_token_id=None, suppress_tokens=padding
        )[0, len(ids) :].tolist()
        for ids in prompts
    ]
    assert model.generate([model.embed(ids) for ids in prompts], 8, stop=False) == expected


def test_each_prompt_stops_at_its_own_end_of_text(tiny_folder):
    model = Model(tiny_folder, "cpu", "float32")
    prompts = [model.embed(model.tokenizer.encode(text)) for text in tiny.SENTENCES[:2]]
    first, second = model.generate(prompts, 8, stop=False)
    end = next(token for token in first[1:] if token not in second and token != first[0])
    model.network.hf.generation_config.eos_token_id = [end]
    assert model.generate(prompts, 8) == [first[: first.index(end)], second]


def test_the_frame_is_the_chat_template_with_one_bos_at_most(tiny_model):
    tokenizer = tiny_model.tokenizer
    frame = Frame.around(tokenizer, "Sum up: ", " Thanks.")
    turn = [{"role": "user", "content": "Sum up: X Thanks."}]
    whole = tokenizer.hf.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
    assert tokenizer.decode(frame.head) + "X" + tokenizer.decode(frame.tail) == whole
    assert frame.head.count(tokenizer.prefix[0]) <= 1


def test_a_long_text_is_cut_and_an_impossible_length_is_refused(tiny_folders):
    model = Model(tiny_folders("gpt2"), "cpu", "float32")
    text = "word " * 1000
    assert model.answer([text], 4) == model.answer([text + "more"], 4)
    with pytest.raises(InputError, match="no room"):
        model.answer([text], tiny.CONTEXT)


def plainly(model, ids, count):
    """The last `count` log-probabilities of one plain pass through transformers."""
    logits = model.network.hf(input_ids=torch.tensor([ids])).logits[0, -count:, : len(model.tokenizer)]
    return logits.double().log_softmax(-1)


@pytest.mark.parametrize("kind", [batches.Batch, batches.StoredBatch])
@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_rows_that_stop_at_any_step_generate_and_follow_as_alone(tiny_folders, architecture, kind, monkeypatch):
    monkeypatch.setattr(batches, "CPU_PASS", 24)
    model = Model(tiny_folders(architecture), "cpu", "float32")
    prompts = [[5, 6, 7, *model.tokenizer.encode(text)] for text in (*tiny.SENTENCES, "Hi", "", "word " * 20)]
    stop, batch = set(range(0, len(model.tokenizer), 5)), kind(model.network, list(map(model.embed, prompts)), 6)
    generated = batch.generate(stop, len(model.tokenizer))
    assert len({len(found.ids) for found in generated}) > 2
    for ids, found in zip(prompts, generated, strict=True):
        expected = plainly(model, ids + found.ids[:5], len(found.states))
        chosen = expected.argmax(-1).tolist()
        assert found.ids == [token for token in chosen if token not in stop]
        assert len(found.ids) == 6 or chosen[-1] in stop
        torch.testing.assert_close(model.log_probabilities(found.states), expected, atol=1e-3, rtol=0)
    given = [list(range(20, 20 + row % 7)) for row in range(len(prompts))]
    for ids, more, states in zip(prompts, given, batch.follow(list(map(model.embed, given))), strict=True):
        expected = plainly(model, ids + more, len(more) + 1)
        torch.testing.assert_close(model.log_probabilities(states), expected, atol=1e-3, rtol=0)


def test_the_shared_beginning_is_read_once_and_a_finished_row_no_more(tiny_model, monkeypatch):
    prompts = [tiny_model.embed([*range(5, 25), 30 + row, 50]) for row in range(8)]
    assert isinstance(tiny_model.batch(prompts, 6), batches.StoredBatch)
    read, forward = [], tiny_model.network._forward
    monkeypatch.setattr(
        tiny_model.network, "_forward", lambda x, **inputs: read.append(x.shape[:2].numel()) or forward(x, **inputs)
    )
    generated = tiny_model.batch(prompts, 6).generate(range(0, 600, 3), 600)
    steps = sum(len(found.states) - 1 for found in generated)
    assert 0 < steps < 8 * 5 and sum(read) == 20 + 8 * 2 + steps


def test_prompts_beyond_one_batch_keep_their_order(tiny_model, monkeypatch):
    prompts = [tiny_model.tokenizer.encode(text) for text in tiny.SENTENCES]
    vectors, counts = list(map(tiny_model.embed, prompts)), [1 + row % 4 for row in range(len(prompts))]
    together = tiny_model.generate(vectors, 4)
    monkeypatch.setattr(batches, "CPU_STORED", 80)
    assert len(batches.similar_rows(tiny_model.network, vectors, 4)) > 2
    assert tiny_model.generate(vectors, 4) == together
    for ids, count, found in zip(prompts, counts, tiny_model.predict_each(vectors, counts), strict=True):
        torch.testing.assert_close(found, plainly(tiny_model, ids, count), atol=1e-3, rtol=0)
    assert tiny_model.generate([], 4) == list(tiny_model.predict_each([], [])) == []


def test_runs_count_their_padding():
    assert list(batches.runs([1, 1, 3, 9, 2, 2], 6)) == [slice(0, 2), slice(2, 3), slice(3, 4), slice(4, 6)]
