"""Write results/README.md, and the leaderboard in README.md, from results/reference. `--check` only compares.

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
from PIL import Image
from record_claims import OSNIP, record_claims
from verdicts import FAILED, HELD, RULE, UNTESTED, Claim

from osnip_bench import Record, load_records, write_text
from osnip_bench.auditing import shipped_points
from osnip_bench.report.document import report_tables
from osnip_bench.report.formats.files import as_markdown
from osnip_bench.report.formats.files import escape_markdown as escaped
from osnip_bench.report.tables.leaderboard import leaderboards
from osnip_bench.scoring.recovery import VERSION

ROOT = Path(__file__).resolve().parents[2]
REFERENCE = ROOT / "results" / "reference"
FIGURES = ("cosine", "layers", "keys", "nullspace", "frontier", "training")
OLDER = (
    "**These records are of scoring version 1, and the text defenses in them did not face `context` or `decipher`.** "
    "Their Leaked and Secret can therefore be too low, and their intervals too narrow. The "
    "[reference points](../docs/audit.md#reference-points) have the current attacks and scoring."
)
LEADERBOARD = re.compile(r"(?<=<!-- leaderboard -->\n).*(?=<!-- /leaderboard -->)", re.DOTALL)


def results_page(records: Sequence[Record]) -> str:
    claims = record_claims(records) + figure_claims(REFERENCE / "figures")
    counts = Counter(claim.verdict.partition(":")[0] for claim in claims)
    tables, spec = report_tables(records), records[0].spec
    machines = sorted({record.environment["hardware"].rpartition(",")[0] for record in records})
    blocks = [
        "# Reference results",
        f"Measured on {spec.model['name']}, served in {spec.model['dtype']} on {' and '.join(machines)} cores. "
        f"This page is generated from the {len(records)} records in [reference](reference). `make reference` makes "
        "them, the figures and the page. `osnip-bench report results/reference --out report.html` gives every table, "
        "with samples.",
        *[OLDER] * any(record.contents["scoring"] != VERSION for record in records),
        as_markdown(tables[:1]).replace("### ", "## ", 1).strip(),
        "## The paper's claims",
        f"Of {len(claims)} claims, {counts[HELD]} held, {counts[FAILED]} failed, and {counts[UNTESTED]} {UNTESTED}. "
        f"The paper reports on four models of 1B to 32B parameters. Ours is {spec.model['name']} in every row, and "
        f"OSNIP is `{OSNIP}`, trained with the paper's losses alone, unless the row says otherwise. "
        "Cape reads 32 tokens around each word, and not 512.",
        RULE,
        _claims_table(claims),
        "## The paper's tables",
        as_markdown([table for table in tables if table.name.isdigit()]).strip(),
        "## The paper's figures",
        "Each has its numbers beside it as CSV. [Figures](../docs/figures.md) has the methods.",
        *map(_figure, FIGURES),
    ]
    return "\n\n".join(blocks) + "\n"


def with_points(path: Path, intervals: bool) -> str:
    """The page, with the shipped reference points between its leaderboard comments."""
    (table,) = leaderboards(shipped_points())
    shown = [place for place, heading in enumerate(table.columns) if heading not in ("Access", "Tried", "Prompts")]
    rows = [
        [row[place] if intervals and place > 2 else replace(row[place], detail="") for place in shown]
        for row in table.rows
    ]
    short = replace(table, columns=[table.columns[place] for place in shown], rows=rows)
    (grid,) = (block for block in as_markdown([short]).split("\n\n") if block.startswith("|"))
    text, count = LEADERBOARD.subn(lambda _: grid + "\n", path.read_text(encoding="utf-8"))
    if not count:
        raise LookupError(f"{path.name} lacks its leaderboard comments.")
    return text


def _claims_table(claims: Sequence[Claim]) -> str:
    rows = [["Claim", "Where", "Reported", "Measured", "Sample", "Verdict"], [":--"] * 6]
    for claim in claims:
        verdict, colon, why = claim.verdict.partition(":")
        rows.append(
            [claim.text, claim.source, claim.reported, claim.measured, claim.sample, f"**{verdict}**{colon}{why}"]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _figure(name: str) -> str:
    with Image.open(REFERENCE / "figures" / f"{name}.png") as image:
        return f"![{escaped(' '.join(image.info['Title'].split()))}](reference/figures/{name}.png)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check, records = parser.parse_args().check, load_records(REFERENCE)
    for path, text in {
        ROOT / "results" / "README.md": results_page(records),
        ROOT / "README.md": with_points(ROOT / "README.md", intervals=False),
        ROOT / "docs" / "audit.md": with_points(ROOT / "docs" / "audit.md", intervals=True),
    }.items():
        if not check:
            write_text(path, text)
        elif path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path} does not follow from results/reference. Run: python scripts/results_page")


if __name__ == "__main__":
    main()
