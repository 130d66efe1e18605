"""Sample the attacker's default text from the default model. It is model-written, and nobody has checked it.

python scripts/make_public_text.py osnip_bench/data/public.jsonl
"""

import argparse
import json
from pathlib import Path

import torch

from osnip_bench import Model
from osnip_bench._internal.storage import write_text

BATCH, TOKENS = 128, 32
# In turn, the model writes a user's request, and a passage of its own.
OPENINGS = ("<|im_start|>user\n", "<|endoftext|>")


def sample(model: Model, opening: str) -> list[str]:
    hf = model.tokenizer.hf
    ids = torch.tensor([hf(opening, add_special_tokens=False)["input_ids"]] * BATCH, device=model.device)
    generated = model.network.hf.generate(
        ids, attention_mask=torch.ones_like(ids), do_sample=True, temperature=1.0, top_k=500, max_new_tokens=TOKENS
    )
    return [model.tokenizer.decode(row, skip_special=True).strip() for row in generated[:, ids.shape[1] :].tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--texts", type=int, default=2000)
    args = parser.parse_args()

    model = Model(dtype="float32")
    torch.manual_seed(42)
    texts: dict[str, None] = {}
    while len(texts) < args.texts:
        for opening in OPENINGS:
            texts |= {text: None for text in sample(model, opening) if len(text) >= 20 and "\ufffd" not in text}
        lines = [json.dumps({"text": text}, ensure_ascii=False) for text in list(texts)[: args.texts]]
        write_text(args.out, "\n".join(lines) + "\n")
        print(f"{len(lines)} texts", flush=True)


if __name__ == "__main__":
    main()
