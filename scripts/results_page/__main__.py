"""Write results/README.md, and the leaderboard in README.md, from the records. `--check` only compares.

python scripts/results_page
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from figure_claims import figure_claims
from found import Found, grid
from opening import findings
from PIL import Image
from record_claims import OSNIP, record_claims
from sizes import size_claims, sizes_table
from verdicts import FAILED, HELD, RULE, UNTESTED, Claim

from osnip_bench import Record, load_records
from osnip_bench._internal.storage import write_text
from osnip_bench.assessment.selection import grouped
from osnip_bench.document import report_tables
from osnip_bench.report.formats.files import as_markdown
from osnip_bench.report.formats.files import escape_markdown as escaped
from osnip_bench.report.tables.leaderboard import leaderboards

ROOT = Path(__file__).resolve().parents[2]
REFERENCE = ROOT / "results" / "reference"
LARGER = ROOT / "results" / "larger"
FIGURES = REFERENCE / "figures"
SIZES = ("360M", "1.7B")
TRAININGS = (
    "**These encryptors were not trained alike, so size is not all that differs.** The 135M model's had 6,588 steps "
    "on a GPU and 1,617 on a CPU, at an `epsilon` of 0.05. The 360M model's had 2,468 steps at 0.08, and the 1.7B "
    "model's 1,238, which ended at 0.125; both in small batches on a CPU. Only their last 50 and 10 steps used the "
    "paper's losses. The largest encryptor had the fewest steps, so what it costs in utility, here and in the claims "
    "below, may reflect our budget and not the method. "
    "[The encryptors' page](../defenses/osnip/checkpoints/README.md) has each stage, and the figures of `prose-1.7b`: "
    "that one was trained on from `chat-1.7b`, and is the default on its model."
)
LEADERBOARD = re.compile(r"(?<=<!-- leaderboard -->\n).*(?=<!-- /leaderboard -->)", re.DOTALL)


def results_page(records: Sequence[Record], larger: Sequence[Record]) -> str:
    by_model = grouped(larger, lambda record: record.spec.model["name"])
    models = [Found(records), *sorted(map(Found, by_model), key=lambda found: SIZES.index(found.model.split("-")[1]))]
    claims = [*record_claims(models[0]), *figure_claims(FIGURES), *size_claims(models)]
    counts = Counter(claim.verdict.partition(":")[0] for claim in claims)
    tables, spec = report_tables(records), records[0].spec
    machines = sorted({record.environment["hardware"].rpartition(",")[0] for record in (*records, *larger)})
    blocks = [
        "# Reference results",
        "## The frontier",
        _figure("defenses/frontier"),
        findings(records),
        f"Measured on {spec.model['name']}, unless another model is named, in {spec.model['dtype']} on "
        f"{' and '.join(machines)} cores, under version {records[0].contents['scoring']} of the scoring. "
        f"Every leak is a lower bound. This page is generated from the {len(records)} "
        f"records in [reference](reference) and the {len(larger)} in [larger](larger). `make reference` makes them, "
        "the figures and the page. `osnip-bench report results/reference --out report.html` gives every table, with "
        "samples.",
        as_markdown([table for table in tables if table.name == "leaderboard"]).replace("### ", "## ").strip(),
        "## Three sizes of model",
        sizes_table(models),
        TRAININGS,
        "## The paper's claims",
        f"Of {len(claims)} claims, {counts[HELD]} held, {counts[FAILED]} failed, and {counts[UNTESTED]} {UNTESTED}. "
        f"The paper reports on four models of 1B to 32B parameters. Unless a row says otherwise, ours is "
        f"{models[0].model}, and OSNIP is `{OSNIP}`, trained with the paper's losses alone. Where a larger model is "
        "named, OSNIP is `osnip`, which had those losses only at the end. "
        "Cape reads 32 tokens around each word, and not 512.",
        RULE,
        _claims_table(claims),
        "## The paper's tables",
        as_markdown([table for table in tables if table.name.isdigit()]).strip(),
        "## The paper's figures",
        "Each has its numbers beside it as CSV. [Figures](../docs/reports.md#figures) has the methods.",
        *map(_figure, ("cosine", "layers", "keys", "nullspace", "frontier", "training")),
    ]
    return "\n\n".join(blocks) + "\n"


def with_leaderboard(path: Path, records: Sequence[Record]) -> str:
    """The page, with each defense's default setting between its leaderboard comments."""
    headings = ["Rank", "Defense", "Strongest attack", "Leaked", "Secret", "Kept", "Lookup"]
    grids = []
    for table in leaderboards([record for record in records if is_default(record)]):
        shown = [table.columns.index(heading) for heading in headings]
        is_first = not grids
        rows = [row for row in table.rows if row[1].text != "none" and (is_first or row[1].detail != "control")]
        rows = [[replace(row[place], detail="") for place in shown] for row in rows]
        columns = [headings[0], table.title.partition(" (")[0].replace("Leaderboard for", "For"), *headings[2:]]
        blocks = as_markdown([replace(table, columns=columns, rows=rows)]).split("\n\n")
        grids += [block for block in blocks if block.startswith("|")]
    text, count = LEADERBOARD.subn(lambda _: "\n\n".join(grids) + "\n", path.read_text(encoding="utf-8"))
    if not count:
        raise LookupError(f"{path.name} lacks its leaderboard comments.")
    return text


def is_default(record: Record) -> bool:
    """Whether it is of a control, or of a defense as users get it. Cape reads less context, to be affordable."""
    is_shown = record.labels.role != "defense" or record.labels.defense in (record.spec.defense.name, "cape:context=32")
    return is_shown and record.labels.role != "floor" and record.spec.data["name"] == "builtin"


def _claims_table(claims: Sequence[Claim]) -> str:
    rows = [["Claim", "Where", "Reported", "Measured", "Sample", "Verdict"]]
    for claim in claims:
        verdict, colon, why = claim.verdict.partition(":")
        rows.append(
            [claim.text, claim.source, claim.reported, claim.measured, claim.sample, f"**{verdict}**{colon}{why}"]
        )
    return grid(rows)


def _figure(name: str) -> str:
    with Image.open(FIGURES / f"{name}.png") as image:
        return f"![{escaped(' '.join(image.info['Title'].split()))}](reference/figures/{name}.png)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check, records = parser.parse_args().check, load_records(REFERENCE)
    for path, text in {
        ROOT / "results" / "README.md": results_page(records, load_records(LARGER)),
        ROOT / "README.md": with_leaderboard(ROOT / "README.md", records),
    }.items():
        if not check:
            write_text(path, text)
        elif path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path} does not follow from the records. Run: python scripts/results_page")


if __name__ == "__main__":
    main()
