"""The install step of the example workflow, with a local repository and a pip that only prints its arguments."""

import os
import subprocess
from pathlib import Path

import yaml

WORKFLOW = Path(__file__).parents[1] / "examples/github-actions.yml"
PREPARE = """
git init --quiet source
for version in 1.0 2.0; do
    echo "torch==$version" > source/constraints.txt
    git -C source add .
    git -C source -c user.name=test -c user.email=test@example.org commit --quiet --message $version
done
OSNIP_BENCH_GIT="file://$PWD/source@$(git -C source rev-parse HEAD~)"
pip() { :; }
uv() { cat constraints.txt; echo "$@"; }
"""


def test_it_installs_the_named_commit_with_that_commits_pins(tmp_path):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["gate"]["steps"]
    (script,) = (step["run"] for step in steps if step.get("name") == "Install")
    variables = {"PATH": os.environ["PATH"], "RUNNER_TEMP": str(tmp_path), "GITHUB_WORKSPACE": "workspace"}
    output = subprocess.check_output(["bash", "-ec", PREPARE + script], cwd=tmp_path, env=variables, text=True)
    pins, command = output.splitlines()
    assert pins == "torch==1.0"
    assert command == "pip install --system --torch-backend cpu -c constraints.txt .[cpu] workspace/mine"


def test_its_actions_run_on_node_24():
    first = {"actions/checkout": 5, "actions/setup-python": 6, "actions/cache": 5, "actions/upload-artifact": 6}
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["gate"]["steps"]
    used = dict(step["uses"].split("@v") for step in steps if "uses" in step)
    assert used.keys() == first.keys() and all(int(used[action]) >= first[action] for action in used)


def test_the_readme_installs_the_cpu_build_of_torch():
    lines = (WORKFLOW.parents[1] / "README.md").read_text(encoding="utf-8").splitlines()
    installs = [line for line in lines if "pip install" in line and ".[cpu" in line]
    assert installs and all("uv pip install --torch-backend cpu" in line for line in installs)
