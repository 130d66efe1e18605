"""Write results/README.md, its frontier, and the answer in README.md, from the records. `--check` only compares.

python scripts/results_page
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path

from elsewhere import Elsewhere
from figure_claims import figure_claims
from found import Found, grid
from opening import Contest, advice, boards, findings
from PIL import Image
from record_claims import OSNIP, record_claims
from sizes import LARGEST, size_claims, sizes_table
from verdicts import FAILED, HELD, RULE, UNTESTED, Claim

from osnip_bench import Record, assess, load_records
from osnip_bench._internal.storage import write_text
from osnip_bench.assessment.selection import grouped, task_name
from osnip_bench.document import report_tables
from osnip_bench.paper.figures import tradeoff
from osnip_bench.paper.figures.figure import style
from osnip_bench.report.formats.files import as_markdown
from osnip_bench.report.formats.files import escape_markdown as escaped
from osnip_bench.report.tables.leaderboard import leaderboards

ROOT = Path(__file__).resolve().parents[2]
REFERENCE = ROOT / "results" / "reference"
PAPER = ROOT / "results" / "paper"
ELSEWHERE = ROOT / "results" / "elsewhere"
LARGER = ROOT / "results" / "larger"
FIGURES = REFERENCE / "figures"
SIZES = ("360M", "1.7B")
TRAININGS = (
    "**These encryptors were not trained alike, so size is not all that differs.** They had other budgets, text and "
    "values of `epsilon`, so what one costs in utility may reflect its training and not the method. The last stage of "
    "`prose-1.7b` was added after its perplexity on these windows had been seen. "
    "[The encryptors' page](../defenses/osnip/checkpoints/README.md) has each stage."
)
ANSWER = re.compile(r"(?<=<!-- answer -->\n).*(?=<!-- /answer -->)", re.DOTALL)
RECONSTRUCTED = (
    "OSNIP and Stained Glass are our reconstructions, and the latter lacks its paper's mutual-information term."
)


def results_page(
    ours: Sequence[Record], opening: str, elsewhere: Elsewhere, records: Sequence[Record], larger: Sequence[Record]
) -> str:
    by_model = grouped(larger, lambda record: record.spec.model["name"])
    models = [
        Found([*records, *_of_osnip(ours)]),
        *sorted(map(Found, by_model), key=lambda found: SIZES.index(found.model.split("-")[1])),
    ]
    claims = [*record_claims(models[0]), *figure_claims(FIGURES), *size_claims(models)]
    counts = Counter(claim.verdict.partition(":")[0] for claim in claims)
    tables, spec, every = report_tables(records), ours[0].spec, [*ours, *elsewhere.records, *records, *larger]
    (scoring,) = {record.contents["scoring"] for record in every}
    machines = sorted({record.environment["hardware"].rpartition(",")[0] for record in every})
    blocks = [
        "# Reference results",
        "## Findings",
        f"{opening}\n- {elsewhere.finding()}\n- Of the OSNIP paper's {len(claims)} claims, {counts[HELD]} held, "
        f"[{counts[FAILED]} failed](#the-papers-claims), and {counts[UNTESTED]} {UNTESTED}.",
        _figure("defenses/frontier"),
        f"Measured on {spec.model['name']}, unless another model is named, in {spec.model['dtype']} on "
        f"{' and '.join(machines)} cores, with version {scoring} of the scoring. Every leak is a lower bound. "
        f"{RECONSTRUCTED} This page is generated from the {len(ours)} records in [reference](reference), the "
        f"{len(elsewhere.records)} in [elsewhere](elsewhere), the "
        f"{len(records)} in [paper](paper) and the {len(larger)} in [larger](larger), which `make reference` makes. "
        "`osnip-bench report results/reference --out report.html` gives every table of a folder.",
        as_markdown(leaderboards(list(filter(_is_plain, ours)))).replace("### ", "## ").strip(),
        "## On prompts that are not ours",
        elsewhere.tables(),
        "## Three sizes of model",
        sizes_table(models),
        TRAININGS,
        "## The paper's claims",
        "The paper reports on four models of 1B to 32B parameters. Unless a row says otherwise, ours is "
        f"{models[0].model}, and OSNIP is `{OSNIP}`, trained with the paper's losses alone. In the rows on 1.7B, "
        f"it is `{LARGEST}`, which had those losses only at the end. The row on sizes rests on the table above. "
        "Cape reads 32 tokens around each word, and not 512.",
        RULE,
        "### Those that failed",
        _claims_table([claim for claim in claims if claim.verdict == FAILED], "Known cause", attrgetter("cause")),
        "### The others",
        _claims_table([claim for claim in claims if claim.verdict != FAILED], "Verdict", _verdict),
        "## The paper's tables",
        as_markdown([table for table in tables if table.name.isdigit()]).strip(),
        "## The paper's figures",
        "Each has its numbers beside it as CSV. [Figures](../docs/reports.md#figures) has the methods.",
        *map(_figure, ("cosine", "layers", "keys", "nullspace", "frontier", "training")),
    ]
    return "\n\n".join(blocks) + "\n"


def with_answer(path: Path, contest: Contest, elsewhere: Elsewhere) -> str:
    """The page, with the advice, the frontier and the two leaderboards between its comments."""
    figure = _figure("defenses/frontier", "results/")
    answer = "\n\n".join([advice(contest), figure, boards(contest), elsewhere.summary()]) + "\n"
    text, count = ANSWER.subn(lambda _: answer, path.read_text(encoding="utf-8"))
    if not count:
        raise LookupError(f"{path.name} lacks the comments around its answer.")
    return text


def _of_osnip(records: Sequence[Record]) -> list[Record]:
    """The table of sizes takes these from the frontier."""
    return [r for r in records if r.labels.defense == "osnip" and r.spec.data["name"] == "builtin"]


def _is_plain(record: Record) -> bool:
    """Whether each prompt was sent once, under a key of its own."""
    return record.spec.sends == 1 and not record.spec.known


def _claims_table(claims: Sequence[Claim], heading: str, last: Callable[[Claim], str]) -> str:
    rows = [[claim.text, claim.source, claim.reported, claim.measured, claim.sample, last(claim)] for claim in claims]
    return grid([["Claim", "Where", "Reported", "Measured", "Sample", heading], *rows])


def _verdict(claim: Claim) -> str:
    verdict, colon, why = claim.verdict.partition(":")
    return f"**{verdict}**{colon}{why}"


def _draw(records: Sequence[Record]) -> None:
    """Draw one panel for each aim, on the built-in prompts."""
    drawn = [r for r in records if r.spec.data["name"] == "builtin" and _is_plain(r) and task_name(r) != "breaks"]
    with style(False):
        tradeoff.present(drawn).save(FIGURES / "defenses")


def _figure(name: str, folder: str = "") -> str:
    with Image.open(FIGURES / f"{name}.png") as image:
        return f"![{escaped(' '.join(image.info['Title'].split()))}]({folder}reference/figures/{name}.png)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check, records = parser.parse_args().check, load_records(REFERENCE)
    assessments = assess(records)
    contest = Contest(assessments)
    opening = findings(contest, Contest(assessments, "builtin-chats"))
    elsewhere = Elsewhere(contest, load_records(ELSEWHERE))
    if not check:
        _draw(records)
    for path, text in {
        ROOT / "results" / "README.md": results_page(
            records, opening, elsewhere, load_records(PAPER), load_records(LARGER)
        ),
        ROOT / "README.md": with_answer(ROOT / "README.md", contest, elsewhere),
    }.items():
        if not check:
            write_text(path, text)
        elif path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path} does not follow from the records. Run: python scripts/results_page")


if __name__ == "__main__":
    main()
