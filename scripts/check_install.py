"""Install the package into a clean environment outside the checkout, and use it there as a newcomer would.

python scripts/check_install.py wheel [--quick]    the working tree, built into an sdist and from that into a wheel
python scripts/check_install.py git [--quick]      the last commit, from a git+file:// URL

Without --quick, pip installs every dependency, which takes minutes. With it, nothing is downloaded: the environment
gets links to those of this one's packages that the installed metadata asks for, and to no others.
"""

import argparse
import ast
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parent.parent
NAME, PACKAGE = "osnip-bench", "osnip_bench"
PLUGIN_FOLDERS = ("attacks", "benchmarks", "defenses", "scorers")
CONSTRAINTS = ROOT / "constraints.txt"
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
PARTS_OF = {"pydantic_core": ["pydantic"]}
"""Modules that a library pins and documents as its own."""
AUTOMATIC_ENGINE = """
from osnip_bench._internal.hardware import pick_device
from osnip_bench.search.engine import pick_engine
print(pick_engine("auto", pick_device(), 576).name)
"""


def require(holds: object, claim: str, found: object) -> None:
    if not holds:
        sys.exit(f"FAILED  {claim}. Found: {found}")
    print(f"ok      {claim}", flush=True)


def call(*command: str | Path, cwd: Path = ROOT, **variables: str) -> str:
    """Its output. No variable of Python's may lead it back to the checkout."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    result = subprocess.run(command, cwd=cwd, env=inherited | variables, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}{result.stderr}FAILED  {' '.join(map(str, command))}: exit code {result.returncode}")
    return result.stdout


def from_working_tree(folder: Path, quick: bool) -> tuple[str, list[str]]:
    """The URL to install from, and the files of the source."""
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    files = [name for name in listed if (ROOT / name).is_file()]
    # In a copy: a build leaves litter, and an old egg-info would supply files that the settings have missed.
    for name in files:
        (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / "source" / name)
    isolation = ["--no-isolation"] if quick else []
    call(sys.executable, "-m", "build", *isolation, "--outdir", folder, folder / "source", cwd=folder)
    return next(folder.glob("*.whl")).as_uri(), files


def from_last_commit(folder: Path, quick: bool) -> tuple[str, list[str]]:
    """The URL to install from, and the files of the source."""
    commit = call("git", "rev-parse", "HEAD").strip()
    # After a name with an extra, older pips take a URL with no host for a path.
    url = f"git+{ROOT.as_uri().replace('file://', 'file://localhost', 1)}@{commit}"
    if quick:  # with this environment's setuptools, as the new one would have to download its own
        call(*PIP, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, url, cwd=folder)
        url = next(folder.glob("*.whl")).as_uri()
    return url, call("git", "ls-tree", "-rz", "--name-only", commit).split("\0")[:-1]


def requirements(distribution: metadata.Distribution, extras: Iterable[str]) -> list[Requirement]:
    cases = [{"extra": extra} for extra in ("", *extras)]
    listed = map(Requirement, distribution.requires or [])
    return [each for each in listed if not each.marker or any(map(each.marker.evaluate, cases))]


class Environment:
    """A new virtual environment, with a cache of its own."""

    def __init__(self, folder: Path, quick: bool) -> None:
        self.folder, self.quick = folder, quick
        venv.create(folder, symlinks=os.name != "nt")
        paths = sysconfig.get_paths("venv", {"base": str(folder), "platbase": str(folder)})
        self.site, self.scripts = Path(paths["purelib"]), Path(paths["scripts"])
        if not quick:
            # Alone and first, as in the Makefile: another build of torch can pull in gigabytes of CUDA.
            self._pip(next(line for line in CONSTRAINTS.read_text().splitlines() if line.startswith("torch==")))

    @property
    def installed(self) -> metadata.Distribution:
        return next(iter(metadata.distributions(name=NAME, path=[str(self.site)])))

    def install(self, url: str, extra: str | None = None) -> None:
        if not self.quick:
            self._pip("-c", CONSTRAINTS, f"{NAME}[{extra}] @ {url}" if extra else url)
            return
        if not extra:
            self._pip("--no-deps", "--no-index", url)
        self._borrow(requirements(self.installed, [extra] if extra else []))

    def run(self, program: str, *arguments: str, cwd: Path) -> str:
        return call(self.scripts / program, *arguments, cwd=cwd, OSNIP_BENCH_CACHE=str(self.folder / "cache"))

    def _pip(self, *arguments: str | Path) -> None:
        call(*PIP, "--python", self.folder, "install", *arguments, cwd=self.folder)

    def _borrow(self, pending: list[Requirement]) -> None:
        seen = set()
        while pending:
            needed = pending.pop()
            if (key := (canonicalize_name(needed.name), frozenset(needed.extras))) in seen:
                continue
            seen.add(key)
            try:
                distribution = metadata.distribution(needed.name)
            except metadata.PackageNotFoundError:
                sys.exit(
                    f"FAILED  --quick borrows {needed.name} from this environment, which lacks it. Run `make setup`."
                )
            pending += requirements(distribution, needed.extras)
            # Not `files`, which on newer Pythons looks up each of torch's thousands on the disk.
            tops = {line.split(",")[0].split("/")[0] for line in (distribution.read_text("RECORD") or "").splitlines()}
            for top in tops - {"..", "__pycache__"}:
                if not (self.site / top).is_symlink():
                    (self.site / top).symlink_to(str(distribution.locate_file(top)))


def check_contents(environment: Environment, sources: list[str], cwd: Path) -> None:
    files = [file for file in environment.installed.files or [] if file.parts[0] != ".."]
    tops = {file.parts[0] for file in files if not file.parts[0].endswith(".dist-info")}
    require(tops == {PACKAGE}, f"{PACKAGE} is the only top-level name", tops)

    expected = {name for name in sources if name.split("/")[0] == PACKAGE}
    expected |= {f"{PACKAGE}/{name}" for name in sources if name.split("/")[0] in PLUGIN_FOLDERS}
    missing = expected - {file.as_posix() for file in files}
    require(expected and not missing, f"all {len(expected)} files of the source are installed", f"no {sorted(missing)}")

    place = Path(environment.run("python", "-c", f"import {PACKAGE}; print({PACKAGE}.__file__)", cwd=cwd).strip())
    require(place.resolve().is_relative_to(environment.folder), "it is imported from the new environment", place)


def imported_modules(folder: Path) -> set[str]:
    """The third-party ones, wherever in a file they are imported."""
    names = set()
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
    return {name.split(".")[0] for name in names} - sys.stdlib_module_names - {PACKAGE}


def check_imports(environment: Environment) -> None:
    """A module that only comes along with another package works today, and breaks with that package's next release."""
    extras = set(environment.installed.metadata.get_all("Provides-Extra") or []) - {"dev"}
    declared = {canonicalize_name(each.name) for each in requirements(environment.installed, extras)}
    providers, modules = {**metadata.packages_distributions(), **PARTS_OF}, imported_modules(environment.site / PACKAGE)
    undeclared = [name for name in modules if declared.isdisjoint(map(canonicalize_name, providers.get(name, [name])))]
    require(not undeclared, f"all {len(modules)} imported libraries are declared", f"undeclared {sorted(undeclared)}")


def main_job(environment: Environment, folder: Path, engine: str, attack: str = "knn") -> dict[str, Any]:
    """The metrics of each defense."""
    folder.mkdir()
    environment.run(NAME, "run", "--defense", "osnip", "--attack", attack, "--limit", "8", cwd=folder)
    records = [json.loads(path.read_bytes()) for path in folder.glob("results/runs/*.json")]
    found = sorted((each["labels"]["defense"], each["status"], each["details"]["attack"]["engine"]) for each in records)
    require(found == [("none", "ok", engine), ("osnip", "ok", engine)], f"osnip and {attack} run on {engine}", found)
    return {record["labels"]["defense"]: record["metrics"] for record in records}


def check_commands(environment: Environment, folder: Path) -> None:
    """Those that read package data. `folder` holds the records of a run."""
    steps = json.loads(environment.run(NAME, "run", "--suite", "quick", "--dry-run", "--json", cwd=folder))
    require(steps, "the quick suite lists its cells", steps)
    environment.run(NAME, "report", "--out", "r.html", cwd=folder)
    page = (folder / "r.html").read_text(encoding="utf-8")
    require("<style" in page and "osnip" in page, "report writes a page", page[:200])
    environment.run(NAME, "new", "defense", "mine", cwd=folder)
    require((folder / "mine" / "pyproject.toml").is_file(), "new writes a package", list(folder.glob("mine/*")))
    findings = environment.run(NAME, "doctor", cwd=folder)
    require("No problems" in findings, "doctor finds no problem", findings)


def check(origin: str, quick: bool, folder: Path) -> None:
    url, sources = (from_last_commit if origin == "git" else from_working_tree)(folder, quick)
    environment = Environment(folder / "environment", quick)

    print(f"From {origin}, with no extra", flush=True)
    environment.install(url)
    check_contents(environment, sources, folder)
    check_imports(environment)
    require(not (environment.site / "faiss").exists(), "faiss is absent", environment.site / "faiss")
    plain = main_job(
        environment, folder / "plain", environment.run("python", "-c", AUTOMATIC_ENGINE, cwd=folder).strip()
    )
    check_commands(environment, folder / "plain")

    print(f"From {origin}, with the cpu extra", flush=True)
    environment.install(url, "cpu")
    check_contents(environment, sources, folder)
    engine = environment.run("python", "-c", AUTOMATIC_ENGINE, cwd=folder).strip()
    results = [main_job(environment, folder / "cpu", engine)]
    if engine != "faiss" and sys.platform == "linux":  # another is faster on this hardware, so FAISS must be named
        results.append(main_job(environment, folder / "asked", "faiss", "knn:engine=faiss"))
    require(all(each == plain for each in results), "the metrics are the same with and without it", [plain, *results])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("origin", choices=["wheel", "git"])
    parser.add_argument("--quick", action="store_true", help="borrow the dependencies from this environment")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="osnip-bench-install-") as folder:
        check(args.origin, args.quick, Path(folder).resolve())


if __name__ == "__main__":
    main()
