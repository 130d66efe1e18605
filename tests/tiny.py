"""The package's tiny models under one name, and an invented dataset mirror."""

import gzip
import json
import random
from pathlib import Path

from osnip_bench.data.corpora import ALPACA, ARC, SCIQ, WIKITEXT_103
from osnip_bench.data.hub import Split
from osnip_bench.testing.tiny import (  # noqa: F401
    ARCHITECTURES,
    BOS,
    CONTEXT,
    END,
    EXTRA_ROWS,
    LAYERS,
    SENTENCES,
    START,
    WIDTH,
    WORDS,
    build,
    build_tokenizer,
)


def write_split(mirror, split, rows):
    """Put `rows` in the mirror as the dataset `split`."""
    path = split.mirror_path(Path(mirror))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode(), mtime=0))


def build_mirror(folder):
    """Random words in the shape of Alpaca (600 rows), ARC, SciQ and WikiText. WikiText has no training split."""
    generator = random.Random(0)

    def words(least, most, end=""):
        return " ".join(generator.choices(WORDS, k=generator.randint(least, most))).capitalize() + end

    def alpaca(number):
        return {
            "instruction": words(6, 12, "."),
            "input": "" if number % 3 else words(3, 8),
            "output": words(8, 24, "."),
        }

    def arc():
        choices = {"text": [words(1, 3) for _ in range(4)], "label": list("ABCD")}
        return {"question": words(6, 12, "?"), "choices": choices, "answerKey": generator.choice("ABCD")}

    def sciq():
        options = {name: words(1, 3) for name in ("correct_answer", "distractor1", "distractor2", "distractor3")}
        return {"question": words(6, 12, "?"), "support": words(8, 20, "."), **options}

    def article():
        return [f" = {words(1, 3)} = \n", "", *(f" {words(20, 50, ' .')} \n" for _ in range(8)), ""]

    write_split(folder, ALPACA, [alpaca(number) for number in range(600)])
    for split in ARC:
        write_split(folder, split, [arc() for _ in range(100)])
    write_split(folder, SCIQ, [sciq() for _ in range(200)])
    for name in ("validation", "test"):
        rows = [{"text": line} for _ in range(12) for line in article()]
        for config in (WIKITEXT_103.config, "wikitext-2-raw-v1"):
            write_split(folder, Split(WIKITEXT_103.dataset, config, name), rows)
    return Path(folder)
