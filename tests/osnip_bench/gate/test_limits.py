"""A pass is earned: limits against defenses that leak in each known way, and against honest ones."""

import json
import re
import shutil
import sys
from xml.etree import ElementTree

import pytest
import toys
from click.testing import CliRunner

from osnip_bench import EmbeddingDefense, Flag, Recovery, TextDefense, over_limits, render, run
from osnip_bench.attacks.knn import Knn
from osnip_bench.cli import main
from osnip_bench.registry import loading
from osnip_bench.runner import auto

HIDING, THOROUGH = "random-tokens", "auto:thorough=true"
NUMBERS = [f"Check {100 + row}-31-{6048 + 7 * row} and {52817 + 1111 * row} now" for row in range(16)]
NUMBER = re.compile(r"\d[\d-]+")


@pytest.fixture(autouse=True)
def entrants(monkeypatch):
    """Keeps the contest to a few cheap attacks."""

    def only(*names, **extra):
        monkeypatch.setattr(auto, "installed", lambda role: {name: points.get(name, []) for name in (*names, *extra)})
        monkeypatch.setattr(loading, "find", lambda role, name: extra.get(name) or find(role, name))

    find, points = loading.find, auto.installed("attack")
    only("knn", "decode", "dictionary")
    return only


@pytest.fixture
def gate(tiny_folder, tmp_path):
    def gate(*flags, command="run"):
        common = [f"--model={tiny_folder}", f"--out={tmp_path / 'out'}", "--dtype=float32"]
        return CliRunner().invoke(main, [command, *common, *map(str, flags)])

    return gate


@pytest.fixture
def marked(tmp_path):
    def write(texts=NUMBERS):
        def marks(text):
            return [{"text": found, "type": "pin" if "-" in found else "code"} for found in NUMBER.findall(text)]

        path = tmp_path / "marked.jsonl"
        path.write_text("".join(json.dumps({"text": text, "secrets": marks(text)}) + "\n" for text in texts))
        return path

    return write


@pytest.fixture
def measure(tiny_model, marked):
    def measure(defense, *attacks, texts=NUMBERS, **settings):
        return run(defense, attacks or THOROUGH, model=tiny_model, data=marked(texts), out=None, **settings)

    return measure


class Masks(TextDefense):
    """Masks each number, but for those that begin with `spare`."""

    aim = "secrets"
    spare: str = "none"
    how: str = "mask"

    def rewrite(self, text, key):
        def replaced(found):
            value = found[0]
            if value.startswith(self.spare):
                return value
            return {
                "mask": lambda: "#",
                "random": lambda: re.sub(r"\d", lambda _: str(key.generator().integers(10)), value),
                "add": lambda: re.sub(r"\d", lambda digit: str((int(digit[0]) + 5) % 10), value),
                "ending": lambda: f"***-{value[4:]}" if "-" in value else "#",
            }[self.how]()

        return NUMBER.sub(replaced, text)


def argument(options=""):
    return f"{__file__}:Masks{options and ':'}{options}"


class Flipped(EmbeddingDefense):
    """Defeats knn, and hides nothing from an attacker who can run it."""

    reads = "token"

    def perturb(self, embeddings, key):
        return embeddings.flip(-1)


class Blind(Knn):
    def recover_batch(self, views):
        return [[7] * len(view) for view in views]

    @classmethod
    def trials(cls):
        return [cls()]


class Exhausted(Blind):
    def recover_batch(self, views):
        return [Recovery(guesses, exhausted=True) for guesses in Knn.recover_batch(self, views)]


class VectorsOnly(toys.Answering):
    kinds = ("embedding",)


@pytest.mark.parametrize("how", ["mask", "random"])
def test_an_honest_mask_and_a_random_stand_in_pass_and_the_pass_says_on_what(gate, marked, how):
    result = gate(f"--defense={argument(f'how={how}')}", f"--data={marked()}", "--max=secret=0")
    text = " ".join(result.stdout.split())
    assert result.exit_code == 0 and "Passed" in text, result.output
    assert re.search(
        r"rests on .*knn.* on 16 prompts with 32 marked secrets, and on the swap test of \d+ secrets", text
    )


def test_a_limit_on_the_defense_runs_auto_whatever_attack_is_named(gate, marked, entrants):
    entrants("knn", "inverter", "dictionary")
    flags = f"--defense={__file__}:Flipped", f"--data={marked()}"
    for attack in ("knn", "auto:access=table,least=1,prompts=1"):
        result = gate(*flags, f"--attack={attack}", "--max=secret=0")
        assert result.exit_code == 1 and "secret is 100.0% under inverter" in result.stdout
    named = gate(*flags, "--attack=knn", "--max=top1=0.5")
    assert named.exit_code == 0 and "knn alone for top1, which says nothing of other attacks" in named.stdout
    assert "inverter" not in named.stdout


def test_records_that_lack_auto_or_took_a_sample_do_not_pass(measure):
    for attack in ("knn", "auto:prompts=2,least=2,budget=1", "auto:access=table"):
        assert "needs the attack auto on all the prompts" in over_limits(measure(Masks(), attack), {"secret": 0})[0]
    assert over_limits(measure(Masks(), "auto"), {"secret": 0}) == []


@pytest.mark.parametrize("command", ["run", "audit"])
def test_adding_five_to_each_digit_fails_though_few_prompts_hold_a_secret(gate, marked, command):
    data = marked(
        [*(f"{first} {second}" for first in toys.PROMPTS for second in toys.PROMPTS * 1), NUMBERS[0]]
        + [f"{text} again and {word}" for text in toys.PROMPTS for word in ("more", "less", "dog", "fox")]
    )
    defense = argument("how=add")
    result = gate(
        defense if command == "audit" else f"--defense={defense}", f"--data={data}", "--max=secret=0", command=command
    )
    assert result.exit_code == 1 and "in the swap test" in result.stdout and "keyed=true" in result.stdout


def test_the_best_attack_at_secrets_is_found_on_prompts_that_have_some_and_runs_on_all(measure, entrants):
    class Digits(toys.Answering):
        """Undoes the shift, and loses the words."""

        def recover(self, view):
            shift = 5 if "now" in view.text and "Check 1" not in view.text else 0
            return (
                re.sub(r"\d", lambda digit: str((int(digit[0]) + shift) % 10), " ".join(NUMBER.findall(view.text)))
                or "x"
            )

    entrants("knn", digits=Digits)
    texts = [f"{text} {word} {other}" for text in toys.PROMPTS for word in "abcde" for other in "xyz"] + NUMBERS[:1]
    records = measure(Masks(how="add"), texts=texts)
    finals = {r.labels.task: r.spec.data["count"] for r in records if "auto" in r.contents}
    assert finals == {"knn": 76, "Digits": 76}
    assert "secret is 100.0% under Digits" in over_limits(records, {"secret": 0})[0]


def test_a_suite_with_a_limit_runs_auto_on_all_prompts_too(gate, marked, tmp_path):
    suite = tmp_path / "suite.yaml"
    suite.write_text('runs:\n  - attacks: ["auto:prompts=2,least=2,budget=1"]\n')
    flags = f"--suite={suite}", f"--data={marked()}", "--max=secret=0"
    assert gate(*flags, f"--defense={argument('spare=115')}").exit_code == 1
    assert "on 16 prompts" in " ".join(gate(*flags, f"--defense={argument()}").stdout.split())


def test_a_limit_on_secret_holds_exposed_unless_that_has_its_own(measure):
    records = measure(Masks(how="ending"))
    (fault,) = over_limits(records, {"secret": 0})
    assert "exposed is 50.0%" in fault and "--max exposed/TYPE=1" in fault
    assert over_limits(records, {"secret": 0, "exposed/code": 1})
    lifted = {"secret": 0, "exposed/pin": 1, "exposed/account": 1}  # a pin has the form of a social security number
    assert over_limits(records, lifted) == over_limits(records, {"secret/code": 0}) == []


def test_words_that_recur_unmarked_do_not_fail_a_perfect_mask(tiny_model, tmp_path):
    class Names(TextDefense):
        def rewrite(self, text, key):
            return re.sub(r"to \w+ \w+,", "to [NAME],", text)

    rows = [
        {"text": f"Write to {first} {last}, as the {last} family asked", "secrets": [f"{first} {last}"]}
        for first, last in (("Ann", "Wetherby"), ("Bo", "Lindqvist"))
    ]
    (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
    records = run(Names(), THOROUGH, model=tiny_model, data=tmp_path / "p.jsonl", out=None)
    assert over_limits(records, {"secret": 0}) == []
    assert "exposed is 100.0%" in over_limits(records, {"exposed": 0})[0]


def test_one_leaking_defense_fails_the_gate(gate, marked):
    result = gate(f"--defense={argument()}", "--defense=gaussian:scale=0.01", f"--data={marked()}", "--max=secret=0.5")
    assert result.exit_code == 1
    assert [line for line in result.stdout.splitlines() if line.startswith("Failed")] == [
        "Failed: gaussian:scale=0.01: secret is 100.0% under knn, over the limit of 50%."
    ]


def test_the_upper_end_decides_and_not_the_value(gate, marked):
    result = gate(f"--defense={argument()}", f"--data={marked()}", "--max=secret=0.05", "--json")
    assert result.exit_code == 1 and result.stdout.endswith("]\n")
    assert "secret is 0.0%, but 16 prompts" in result.stderr and "takes 72 prompts" in result.stderr


@pytest.mark.parametrize(("prompts", "passes"), [(71, False), (72, True)])
def test_the_exact_bound_decides_a_limit(measure, prompts, passes):
    records = measure(Masks(), texts=[f"Check {52817 + 111 * row} now" for row in range(prompts)])
    assert (over_limits(records, {"secret": 0.05}) == []) == passes


def test_what_was_not_measured_never_passes(tiny_model, tmp_path):
    (tmp_path / "p.txt").write_text("\n".join(toys.PROMPTS))

    def faults(defense, attack=(), benchmark=(), **limits):
        records = run(defense, attack, benchmark, model=tiny_model, data=tmp_path / "p.txt", out=None)
        return " ".join(over_limits(records, limits))

    assert faults(HIDING, THOROUGH, leaked=0.9) == ""
    assert "marks no secret" in faults(HIDING, THOROUGH, secret=0.9)
    assert "every attack on it failed" in faults(toys.Broken(), THOROUGH, leaked=0.9)
    assert "no attack applies" in faults(toys.Words(), VectorsOnly(), top1=0.9)
    assert "no attack applies" in faults("gaussian", ["codebook:key=oracle", "bayes"], top1=0.9)
    assert "gaussian: no attack applies" in faults("gaussian", "codebook:key=oracle", top1=0.9)
    assert "needs the attack auto" in faults("gaussian", (), toys.Length(), leaked=0.9)
    assert "none: leaked is 100.0%" in faults((), THOROUGH, leaked=0.9)
    assert over_limits([], {"secret": 0})


@pytest.mark.parametrize(
    "flag",
    [
        *(
            f"--max={limit}"
            for limit in ("secret", "secret=5", "secret=1", "secret=-1", "top1/name=0.1", "secret/=0.1")
        ),
        *(f"--max={limit}" for limit in ("secret=nan", "secrt=0.1", "secret=low", "kept=0.5")),
        *(f"--min={limit}" for limit in ("secret=0.5", "kept=0", "kept=70", "kpet=0.5", "kept")),
        "--accept=readable",
    ],
)
def test_a_bad_limit_is_refused_before_anything_runs(gate, tmp_path, flag):
    result = gate("--attack=knn", flag)
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, []) and flag.partition("=")[0] in result.stderr


def test_a_leak_never_turns_a_fail_into_a_pass_and_zero_means_that_none_was_seen(measure):
    perfect, leaky = measure(Masks()), measure(Masks(spare="100"))
    assert "16 prompts leave its interval" in over_limits(perfect, {"secret": 0.05})[0]
    assert over_limits(leaky, {"secret": 0.05})
    assert over_limits(perfect, {"secret": 0, "exposed": 0}) == over_limits(leaky, {"secret/code": 0}) == []
    assert over_limits(leaky, {"secret/pin": 0}) == [
        "Masks:spare=100: secret/pin is 6.2% under knn, over the limit of 0%."
    ]
    assert "has the type 'pins'. Did you mean 'pin'?" in over_limits(perfect, {"secret/pins": 0})[0]


def test_a_pass_needs_an_attack_that_finished_and_recovers_the_control(measure, entrants):
    assert over_limits(measure(Masks(), THOROUGH, Blind(), Exhausted()), {"secret": 0}) == []
    assert "Blind's top1 is only" in over_limits(measure(HIDING, "knn", Blind()), {"top1": 0.9})[0]
    for attack, fault in ((Blind, "Blind's leaked is only 0%"), (Exhausted, "did not finish")):
        entrants("dictionary", only=attack)
        assert fault in over_limits(measure(Masks()), {"secret": 0})[0]


def test_an_attack_that_failed_or_cannot_load_blocks_a_pass(measure, entrants, monkeypatch):
    (fault,) = over_limits(measure(Masks(), THOROUGH, toys.Answering(how="nothing")), {"secret": 0})
    assert "[failed] Answering:how=nothing failed" in fault
    real = auto.contestants
    monkeypatch.setattr("osnip_bench.runner.plan.contestants", lambda *a: auto.Entrants(real(*a).attacks, ["theirs"]))
    assert "[unloaded] The attack 'theirs'" in over_limits(measure(Masks()), {"secret": 0})[0]


def test_vectors_that_no_attack_reads_pass_only_if_the_model_cannot_either(measure, entrants):
    class Deaf(Knn):
        """Reads only what is sent unchanged."""

        def recover(self, view):
            distances = (view.embeddings[:, None] - self.context.table).abs().amax(-1)
            return distances.argmin(1).where(distances.amin(1) < 1e-6, 7)

        def recover_batch(self, views):
            return list(map(self.recover, views))

        @classmethod
        def trials(cls):
            return [cls()]

    entrants(deaf=Deaf)
    texts = list(toys.PROMPTS)
    (fault,) = over_limits(measure("gaussian:scale=0.05", texts=texts), {"leaked": 0})
    assert "[readable] The model still reads the prompt" in fault
    assert "kept was not measured" in over_limits(measure("gaussian:scale=0.05", "auto", texts=texts), {"leaked": 0})[0]


class Doubting(Masks):
    def flags(self, prompts):
        return [Flag("my-own", "Its list of rules is empty.")]


def test_an_unknown_doubt_blocks_until_it_is_accepted_and_the_pass_then_lists_it(gate, marked):
    flags = f"--defense={__file__}:Doubting", f"--data={marked()}", "--max=secret=0"
    blocked, wrong, accepted = gate(*flags), gate(*flags, "--accept=readable"), gate(*flags, "--accept=my-own")
    assert (blocked.exit_code, wrong.exit_code, accepted.exit_code) == (1, 1, 0)
    assert "add --accept my-own" in blocked.stdout and "You accepted the doubts: my-own." in accepted.stdout


def test_text_beyond_the_context_stops_a_pass_on_vectors(measure):
    records = measure(HIDING, texts=[*NUMBERS[:3], "the dog " * 300 + "has 77-1234"])
    assert "leave out 1 of the marked secrets (1 pin)" in str(records)
    assert "[unscored-secrets]" in " ".join(over_limits(records, {"secret": 0}))


def test_a_secret_that_the_tokenizer_drops_is_named_and_is_not_called_hidden(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "lossy")
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokenizer["normalizer"] = {"type": "Replace", "pattern": {"String": "ж"}, "content": ""}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "p.jsonl").write_text(
        json.dumps({"text": "My sign is жжж and my PIN 5190", "secrets": ["жжж", "5190"]})
    )
    (record,) = run((), "knn", model=folder, data=tmp_path / "p.jsonl", out=None)
    assert (record.value("secret"), record.value("unscored")) == (1, 1)
    assert "tokenizer drops their characters" in record.flags[0].message


def test_a_limit_is_judged_on_a_fresh_run(gate, tiny_model, marked, tmp_path, monkeypatch):
    (tmp_path / "service.py").write_text(
        "import os, re\nfrom osnip_bench import TextDefense\n\nclass Service(TextDefense):\n"
        "    def outside_state(self):\n        return '1'\n\n    def rewrite(self, text, key):\n"
        "        return text if os.environ.get('BROKEN') else re.sub(r'[0-9-]+', '#', text)\n"
    )
    service, data = str(tmp_path / "service.py"), marked()
    flags = f"--defense={service}", f"--data={data}", "--max=secret=0"
    assert gate(*flags).exit_code == 0
    monkeypatch.setenv("BROKEN", "1")
    stale = run(service, THOROUGH, model=tiny_model, data=data, out=tmp_path / "out")
    assert "from an earlier run" in over_limits(stale, {"secret": 0})[0]
    assert gate(*flags).exit_code == 1


def test_a_file_of_pairs_is_read_and_decoded_and_its_pass_says_so(gate, marked, tmp_path, entrants):
    entrants("knn", "decode", "read", "echo", "layer-table", "dictionary")
    pairs = tmp_path / "pairs.jsonl"
    pairs.write_text("\n".join(json.dumps({"text": text, "output": NUMBER.sub("#", text)}) for text in NUMBERS))
    result = gate(f"--defense=pairs:file={pairs}", f"--data={marked()}", "--max=secret=0", "--json")
    assert result.exit_code == 0 and "rests on reading and decoding 16 prompts" in result.stderr
    assert {record["spec"]["attack"]["name"] for record in json.loads(result.stdout)} == {"read"}


def test_attacks_that_load_the_model_meet_only_a_defense_that_rewrites_unmarked_words(measure, entrants):
    entrants("knn", "layer-table")
    for defense, is_met in ((Masks(), False), ("drop:share=0.5", True)):
        assert any(record.labels.task == "layer-table" for record in measure(defense)) == is_met


class Nonsense(Masks):
    def finish(self, answer, request):
        return "nonsense"


def test_a_minimum_runs_its_benchmark_and_the_lower_end_decides(gate, marked):
    flags = "--defense=gaussian:scale=0.001", f"--data={marked()}"
    passed, unsure = gate(*flags, "--min=kept=0.5"), gate(*flags, "--min=kept=95%")
    assert passed.exit_code == 0 and "rests on kept of" in passed.stdout
    assert unsure.exit_code == 1 and "leave its interval reaching" in unsure.stdout
    ruined = gate(f"--defense={HIDING}", f"--data={marked()}", "--min=kept=0.9")
    assert ruined.exit_code == 1 and "under the limit of 90%" in ruined.stdout
    finishing = gate(f"--defense={__file__}:Nonsense", f"--data={marked()}", "--min=kept=0.01", "--min=lookup=0.01")
    assert "does not see the defense's last step" in finishing.stdout and "lookup is 0.0%" in finishing.stdout


@pytest.mark.parametrize("command", ["run", "audit"])
def test_the_files_for_ci_show_this_run_however_it_ends(gate, marked, tmp_path, command):
    junit, summary, assessment = (tmp_path / name for name in ("gate.xml", "gate.md", "assessment.json"))

    def outcome(defense, data):
        flags = f"--junit={junit}", f"--summary={summary}", f"--assessment={assessment}", "--max=secret=0", "--limit=3"
        code = gate(
            defense if command == "audit" else f"--defense={defense}", f"--data={data}", *flags, command=command
        )
        suite = ElementTree.parse(junit).find("testsuite")
        return code.exit_code, int(suite.get("failures")), int(suite.get("errors"))

    assert outcome(argument(), marked()) == (0, 0, 0) and "The gate passed" in summary.read_text()
    (own,) = [found for found in json.loads(assessment.read_text()) if found["role"] == "defense"]
    assert (own["aim"], own["rates"]["secret"]["value"]) == ("secrets", 0)
    assert outcome(argument("spare=1"), marked()) == (1, 1, 0)
    assert outcome(argument(), tmp_path / "absent.jsonl") == (2, 0, 1) and not assessment.exists()


def test_a_command_whose_pseudonyms_are_keyed_passes_only_on_that_word(gate, marked, tmp_path):
    script = tmp_path / "pseudonyms.py"
    script.write_text(
        "import hashlib, json, re, sys\nfor line in sys.stdin:\n"
        "    hashed = lambda found: re.sub('[0-9]', 'x', hashlib.sha256(b'key' + found[0].encode()).hexdigest())\n"
        "    print(json.dumps({'text': re.sub('[0-9][0-9-]+', hashed, json.loads(line)['text'])}))\n"
    )
    flags, defense = (f"--data={marked(NUMBERS[:3])}", "--max=secret=0"), f"command:run={sys.executable} {script}"
    failed, passed = gate(f"--defense={defense}", *flags), gate(f"--defense={defense},keyed=true", *flags)
    assert failed.exit_code == 1 and "keyed=true" in failed.stdout
    assert passed.exit_code == 0 and "key" in passed.stdout.partition("Passed")[2].partition("rests on")[2]


def test_of_attacks_that_tie_the_failure_and_the_list_of_leaks_name_the_one_that_needs_least(measure):
    records = measure(Masks(spare="100"), THOROUGH, "bayes")
    for ordered in (records, records[::-1]):
        assert " under knn, " in over_limits(ordered, {"secret": 0})[0]
        (row,) = (line for line in render(ordered, "markdown", leaks=True).splitlines() if "| line 1 " in line)
        assert " knn " in row
