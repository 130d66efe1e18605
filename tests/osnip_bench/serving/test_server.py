"""Split inference and resized wires, through the client."""

import pytest
import tiny
import torch
from toys import PROMPTS, Answering, Length

from osnip_bench import InputError, Model, Question, ResizingDefense, SplitDefense, run
from osnip_bench.defenses.none import NoDefense
from osnip_bench.defenses.split import Split, quantized, sparsified
from osnip_bench.model.generation import Frame
from osnip_bench.plugins.base import Context, attach
from osnip_bench.serving.client import DefendedClient
from osnip_bench.serving.wires import connect

QUESTIONS = [
    Question("The sky is", (" blue today", " red"), "Question: why?\n" * 9, protect) for protect in (False, True)
]


def client(defense, model):
    return DefendedClient(connect(defense, model))


@pytest.mark.parametrize("layer", [1, tiny.LAYERS - 1])
@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_with_no_noise_a_split_gives_the_whole_models_results(tiny_folders, architecture, layer):
    model = Model(tiny_folders(architecture), device="cpu", dtype="float32")
    frame, results = Frame.around(model.tokenizer), []
    for each in (client(NoDefense(), model), client(Split(layer=layer), model)):
        numbers = [each.predict(PROMPTS[0], frame.head, frame.tail, 9).flatten(), each.log_probabilities(PROMPTS[1])]
        numbers += [torch.tensor(scores.log_likelihoods) for scores in each.score(QUESTIONS)]
        results.append((torch.cat(numbers), [answer.text for answer in each.generate(PROMPTS[:3], 6)]))
    assert torch.allclose(results[0][0], results[1][0], atol=1e-4) and results[0][1] == results[1][1]


def test_every_position_from_the_prompt_on_passes_through_a_split_defense(tiny_model):
    class Doubles(SplitDefense):
        def perturb(self, states, key):
            return 2 * states + 1

    head, ids, tail = [5, 6, 7], tiny_model.tokenizer.encode(PROMPTS[0]), [8, 9]

    def change(_, __, states):
        states[:, 3:] = 2 * states[:, 3:] + 1

    network = tiny_model.network
    with network.blocks[1].register_forward_hook(change):
        expected = network.hf(input_ids=torch.tensor([head + ids + tail])).logits[0, -4:].double().log_softmax(-1)
    assert torch.allclose(client(Doubles(layer=2), tiny_model).predict(PROMPTS[0], head, tail, 4), expected, atol=1e-5)


@pytest.mark.parametrize("layer", range(1, tiny.LAYERS))
def test_a_split_that_sends_nothing_of_the_prompt_leaves_the_server_nothing_of_it(tiny_model, layer):
    class Blank(SplitDefense):
        def perturb(self, states, key):
            self.context.model.network.final_states(self.context.table[None, :2])  # a defense may run the model
            return torch.ones_like(states)

    def seen(defense, text):
        attach(defense, Context(tiny_model))
        user, logits = client(defense, tiny_model), []
        with tiny_model.network.hf.lm_head.register_forward_hook(lambda _, __, out: logits.append(out.flatten())):
            user.predict(text, [5, 6], [8, 9], 1)
            user.generate([text], 3)
            user.score([Question(text, (" blue today now",))])
        return torch.cat(logits)

    texts = "a b c", "c b a"
    assert len({len(tiny_model.tokenizer.encode(text)) for text in texts}) == 1
    assert torch.allclose(*(seen(Blank(layer=layer), text) for text in texts), atol=1e-6)
    assert not torch.allclose(*(seen(Split(layer=layer), text)[:100] for text in texts), atol=1e-6)


def test_a_noisy_split_keeps_no_more_than_it_sends_and_its_attacks_carry_a_doubt(tiny_model):
    defense = Split(layer=tiny.LAYERS - 1, noise=1000)
    records = run(defense, "knn", "kept:tokens=4", model=tiny_model, limit=4, out=None)
    attack, kept = (record for record in records if not record.is_control)
    assert kept.value("kept") < 0.1 and "later-states" in [flag.name for flag in attack.flags]
    user = client(Split(noise=0.5), tiny_model)
    assert user.generate(PROMPTS[:3], 5) == [user.generate([text], 5)[0] for text in PROMPTS[:3]]


@pytest.mark.parametrize("defense", [NoDefense(), Split(noise=0.5)])
def test_each_text_of_a_batch_may_have_its_own_question_and_opening(tiny_model, defense):
    user, afters, openings = client(defense, tiny_model), [" Who?", " Where is it?", " Who?"], ["It", "In", "He"]
    rows = zip(PROMPTS[:3], afters, openings, strict=True)
    alone = [user.generate([text], 4, "Text: ", after, opening)[0] for text, after, opening in rows]
    assert user.generate(PROMPTS[:3], 4, "Text: ", afters, openings) == alone
    with pytest.raises(ValueError, match="one for each of the 2 texts"):
        user.generate(PROMPTS[:2], 4, after=afters)


@pytest.mark.parametrize("layer", [tiny.LAYERS, tiny.LAYERS + 1])
def test_a_split_that_leaves_the_server_no_block_is_refused_with_the_range(tiny_model, layer):
    with pytest.raises(InputError, match="are 1 to 2"):
        run(f"split:layer={layer},noise=1000", "knn", model=tiny_model, limit=2, out=None)


def test_sparsity_and_rounding_on_worked_values():
    states = torch.tensor([[0.0, -3, 1.2, 3]])
    assert sparsified(states, 0.5).tolist() == [[0, -3, 0, 3]]
    assert quantized(torch.tensor([[0.2, -3, -1.4, 3]]), 2).tolist() == [[1, -3, -1, 3]]


class Decoys(ResizingDefense):
    told: str = "places"

    def perturb(self, embeddings, key):
        sent = torch.stack([embeddings, self.context.table[7].expand_as(embeddings)], 1).flatten(0, 1)
        return {
            "places": (sent, range(0, len(sent), 2)),
            "nothing": sent,
            "wrong": (sent, [len(sent)] * len(embeddings)),
        }[self.told]


def test_any_number_of_vectors_runs_and_token_rates_need_their_places(tiny_model):
    defenses = [Decoys(told=told) for told in ("places", "nothing", "wrong")]
    told, untold, wrong = run(defenses, "knn", model=tiny_model, limit=3, out=None)[1:]
    assert (told.value("top1"), untold.value("top1")) == (1, None)
    assert told.value("leaked") == untold.value("leaked") is not None
    assert wrong.status == "failed" and "no position or None for each token" in wrong.reason


@pytest.mark.parametrize("defense", [Split(), Decoys()])
def test_what_knows_nothing_of_a_new_wire_reads_not_applicable_and_the_built_in_benchmarks_run(tiny_model, defense):
    benchmarks = [
        Length(),
        "kept:tokens=2",
        "lookup:new_tokens=2",
        "fidelity:tokens=2",
        "latency:prompts=data,new_tokens=1,generate=true",
    ]
    records = run(defense, Answering(), benchmarks, model=tiny_model, limit=2, out=None)
    states = [record.status for record in records if record.labels.kind == defense.kind]
    assert states == ["not_applicable", "not_applicable" if defense.kind == "states" else "ok", *["ok"] * 4]
