"""A tiny random BERT with a WordPiece tokenizer, built on the spot."""

import string
from pathlib import Path

from tiny import SENTENCES

CONTEXT = 64
SPECIAL = ("[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def build(folder, layers=2):
    """Save the model and its uncased tokenizer in `folder`, and return that.

    Every word of SENTENCES is one token, other ASCII words fall into pieces, and other scripts are unknown.
    """
    import torch
    from transformers import BertConfig, BertForMaskedLM, BertTokenizer, logging

    # Listed and not trained, because WordPiece training breaks ties differently from run to run.
    words = {word.strip(".,?:").lower() for sentence in SENTENCES for word in sentence.split()}
    letters = string.ascii_lowercase + string.digits
    pieces = [f"##{ending}" for ending in (*letters, "ing", "ed")]
    tokens = [*SPECIAL, *sorted({*words, *letters, *string.punctuation}), *pieces]
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=32,
        num_hidden_layers=layers,
        num_attention_heads=4,
        intermediate_size=64,
        max_position_embeddings=CONTEXT,
        initializer_range=0.3,  # at the usual 0.02, the logits hardly depend on the context
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = BertForMaskedLM(config)
    logging.disable_progress_bar()
    model.save_pretrained(folder)
    BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    return Path(folder)


def build_tagger(folder, tagged=None, labels=("O", "B-PER", "I-PER", "B-MISC")):
    """Save a cased token classifier that gives each word of `tagged` its label, and O to the rest."""
    import torch
    from transformers import BertConfig, BertForTokenClassification, BertTokenizer, logging

    tagged = tagged or dict.fromkeys(("Zork", "Ann", "Lee", "Will"), "B-PER")
    letters = string.ascii_letters + string.digits
    tokens = [*SPECIAL, *tagged, *letters, *string.punctuation, *(f"##{letter}" for letter in letters)]
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=8,
        num_hidden_layers=0,
        num_attention_heads=1,
        max_position_embeddings=CONTEXT,
        id2label=dict(enumerate(labels)),
    )
    with torch.random.fork_rng(devices=[]):
        model = BertForTokenClassification(config).requires_grad_(False)
    embeddings = model.bert.embeddings
    embeddings.position_embeddings.weight.zero_()
    embeddings.token_type_embeddings.weight.zero_()
    embeddings.word_embeddings.weight.copy_(torch.eye(8)[[labels.index(tagged.get(token, "O")) for token in tokens]])
    model.classifier.weight.copy_(2 * torch.eye(8)[: len(labels)])
    logging.disable_progress_bar()
    model.save_pretrained(folder)
    vocabulary = {token: number for number, token in enumerate(tokens)}
    BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(folder)
    return Path(folder)
