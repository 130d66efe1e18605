"""An invented mirror of the ten closed-ended datasets: random words in the columns that the Hub has."""

import random

import tiny

from osnip_bench import Split
from osnip_bench.benchmarks import closed

ROWS = 6
SUBJECTS = ("anatomy", "world_religions")
_WORDS = sorted({word.strip(".,?:").lower() for sentence in tiny.SENTENCES for word in sentence.split()})


def build(folder):
    """Each scored split gets `ROWS` rows, and MMLU that many for each subject."""
    generator = random.Random(0)
    label = generator.randrange

    def words(least=3, most=8):
        return " ".join(generator.choices(_WORDS, k=generator.randint(least, most)))

    def options(count, most=4):
        return [words(1, most) for _ in range(count)]

    def arc():
        count = generator.randint(3, 5)
        choices = {"text": options(count), "label": list("ABCDE"[:count])}
        return {"question": words() + "?", "choices": choices, "answerKey": "ABCDE"[label(count)]}

    def hellaswag():
        scene = {"activity_label": words(1, 2), "ctx_a": f"[header] {words()} [title] {words()}.", "ctx_b": words(1, 2)}
        return scene | {"endings": options(4, 8), "label": str(label(4))}

    def inference():
        return {"premise": words() + ".", "hypothesis": words(), "label": label(3)}

    def wic():
        return {
            "sentence1": f"Bank {words()}",
            "sentence2": f"{words()} bank",
            "start1": 0,
            "end1": 4,
            "label": label(2),
        }

    def mmlu(subject):
        return {"question": words(2, 4) + "? ", "subject": subject, "choices": options(4, 1), "answer": label(4)}

    makers = {
        closed.ArcEasy: arc,
        closed.Piqa: lambda: {"goal": words(), "sol1": words(), "sol2": words(), "label": label(2)},
        closed.HellaSwag: hellaswag,
        closed.Sst2: lambda: {"sentence": words() + " ", "label": label(2)},
        closed.Wic: wic,
        **dict.fromkeys((closed.Mnli, closed.AnliR1, closed.AnliR2, closed.AnliR3), inference),
    }
    for kind, make in makers.items():
        tiny.write_split(folder, kind.split, [make() for _ in range(ROWS)])
    tiny.write_split(folder, Split("allenai/ai2_arc", "ARC-Easy", "train"), [arc() for _ in range(20)])
    for split, count in ((closed.Mmlu.split, ROWS), (closed.MMLU_EXAMPLES, 5)):
        rows = [mmlu(subject) for _ in range(count) for subject in SUBJECTS]
        tiny.write_split(folder, split, rows)
        for subject in SUBJECTS:
            own = [row for row in rows if row["subject"] == subject]
            tiny.write_split(folder, Split(split.dataset, subject, split.split), own)
    return folder
