import pytest
import tiny
import torch

from osnip_bench import InputError, Model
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
