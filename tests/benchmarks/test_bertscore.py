"""BERTScore against the bert-score package."""

import pytest
import tiny
import tiny_bert
import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoTokenizer, RobertaConfig, RobertaModel, RobertaTokenizer

from osnip_bench import InputError
from osnip_bench.benchmarks.cnn_dailymail import BertScore

LONG = " ".join(tiny.SENTENCES)
PAIRS = [
    (tiny.SENTENCES[0], tiny.SENTENCES[1]),
    ("  The fox,\nZoë and 東京. ", "\nA dog."),
    ("a", tiny.SENTENCES[2]),
    (tiny.SENTENCES[3], tiny.SENTENCES[3]),
    (LONG, tiny.SENTENCES[4]),
    (tiny.SENTENCES[5], LONG),
]


def build_roberta(folder):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    RobertaTokenizer(vocab={token: number for number, token in enumerate(tokens)}, merges=[]).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
    config = RobertaConfig(vocab_size=len(tokens), max_position_embeddings=tiny_bert.CONTEXT + 2, **sizes)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        RobertaModel(config).save_pretrained(folder)


@pytest.fixture(scope="module", params=[tiny_bert.build, build_roberta], ids=["bert", "roberta"])
def scorer(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scorer")
    request.param(folder)
    # The package takes its limit from the tokenizer.
    AutoTokenizer.from_pretrained(folder, model_max_length=tiny_bert.CONTEXT).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("layer", [1, 2])
def test_it_equals_the_package(scorer, layer):
    import bert_score

    candidates, references = map(list, zip(*PAIRS, strict=True))
    *_, expected = bert_score.score(candidates, references, scorer, layer, batch_size=1, nthreads=0, device="cpu")
    ours = BertScore(scorer, layer)
    assert [ours.f1([one], other)[0] for one, other in PAIRS] == pytest.approx(expected.tolist(), abs=1e-5)


def test_an_empty_text_scores_zero(scorer):
    ours = BertScore(scorer, 2)
    assert ours.f1(["", "The dog", " \n", "The dog"], "The dog") == pytest.approx([0, 1, 0, 1], abs=1e-5)
    assert ours.f1(["The dog"], "") == [0]


def test_a_wrong_layer_or_model_is_refused(scorer, tiny_folder):
    with pytest.raises(InputError, match="no layer 17"):
        BertScore(scorer, 17)
    with pytest.raises(InputError, match="of type llama"):
        BertScore(str(tiny_folder), 1)
