"""The consent for the user's text to leave this machine. No test here may open a connection."""

import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from osnip_bench import InputError, Protector, api, audit, check, run, train, update_baseline
from osnip_bench._internal.settings import Settings
from osnip_bench.cli import main
from osnip_bench.registry.loading import create
from osnip_bench.runner.plan import Plan
from osnip_bench.runner.routes import has_own_samples

URL = "https://service.example/v1"
HTTP = f"http:url={URL}"
CONSENT = "--allow-cleartext"
PLUGINS = """
import os
from osnip_bench import Benchmark, EmbeddingDefense

class Declaring(EmbeddingDefense):
    def sends_to(self):
        return [os.environ.get("DECLARED_URL", "https://service.example")]
    def perturb(self, embeddings, key):
        return embeddings + key.normal_like(embeddings)
    def fit(self, job):
        job.out.touch()
        return {}

class Own(Benchmark):
    def samples(self):
        return ["A ticket of ours"]
    def evaluate(self, client, batch):
        return [{"length": 1.0} for _ in batch]
"""


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        pytest.fail("It tried to connect.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    for name in ("connect", "connect_ex", "sendto"):
        monkeypatch.setattr(socket.socket, name, refuse)
    # Ray connects from native code, which the guard above cannot see.
    executing = api._executing
    monkeypatch.setattr(api, "_executing", lambda options, *rest: refuse() if options else executing(options, *rest))
    monkeypatch.chdir(tmp_path)
    Path("own.txt").write_text("\n".join(f"Write to ivo{number}@example.org today." for number in range(12)))
    Path("public.txt").write_text("Water boils quickly.\nThe train is late.")
    Path("mine.py").write_text(PLUGINS)
    yield
    assert not attempts


@pytest.fixture
def usual(tiny_folder):
    return {"model": str(tiny_folder), "data": "own.txt", "public_data": "public.txt", "progress": False}


@pytest.mark.parametrize("defense", [HTTP, "http", "mine.py:Declaring"])
def test_every_command_asks_before_a_plugin_sends(defense, usual, monkeypatch):
    monkeypatch.setenv("OSNIP_BENCH_HTTP_URL", URL)
    for command in (run, audit):
        with pytest.raises(InputError, match=CONSENT) as caught:
            command(defense, "knn", **usual)
        assert "service.example" not in str(caught.value)
    with pytest.raises(InputError, match=CONSENT):
        update_baseline("baseline.json", defense, "knn", **usual)
    shown = CliRunner().invoke(main, ["show", "Ivo", "--defense", defense, "--model", usual["model"]])
    assert shown.exit_code == 2 and CONSENT in shown.output


def test_public_text_loopback_and_consent_pass(mirror):
    Plan([HTTP], (), ["kept"], Settings(data_dir=mirror))
    Plan([HTTP], (), ["kept"], Settings(data="own.txt", allow_cleartext=True))
    Plan(["http:url=http://127.0.0.1:1,token=secret"], (), ["kept"], Settings(data="own.txt"))


def test_the_attackers_text_needs_it_too():
    with pytest.raises(InputError, match=CONSENT):
        Plan([HTTP], ["knn"], (), Settings(public_data="own.txt"))


@pytest.mark.parametrize(
    "route", [{"server": URL}, {"defense": HTTP}, {"executor": "ray", "ray_address": "head.example:6379"}]
)
def test_a_benchmarks_own_samples_need_it_on_every_route(route, tiny_folder):
    with pytest.raises(InputError, match=CONSENT):
        run(benchmark="mine.py:Own", model=tiny_folder, **route)


def test_built_in_benchmarks_on_known_datasets_have_no_samples_of_the_users():
    names = ("lookup", "wikitext", "cnn_dailymail", "latency", "piqa")
    assert not any(has_own_samples(create("benchmark", name)[0]) for name in names)


def test_a_check_asks_again(usual, monkeypatch):
    monkeypatch.setenv("DECLARED_URL", "http://localhost:1")
    update_baseline("baseline.json", "mine.py:Declaring", "knn", limit=2, **usual)
    monkeypatch.delenv("DECLARED_URL")
    refused = CliRunner().invoke(main, ["check", "baseline.json"])
    assert refused.exit_code == 2 and CONSENT in refused.output
    assert check("baseline.json", progress=False, allow_cleartext=True).passed


@pytest.mark.parametrize("figure", ["layers", "nullspace --data own.txt", "cosine --data own.txt"])
def test_analyze_asks(figure, usual):
    command = ["analyze", *figure.split(), "--defense=mine.py:Declaring", "--model", usual["model"], "--out=figures"]
    refused = CliRunner().invoke(main, [*command, "--text=Ivo"] if figure == "layers" else command)
    assert refused.exit_code == 2 and CONSENT in refused.output
    assert CONSENT in CliRunner().invoke(main, [*command[:2], "--help"]).output


def test_training_asks(tiny_folder):
    settings = {"model": tiny_folder, "data": "own.txt", "progress": False}
    with pytest.raises(InputError, match=CONSENT):
        train("mine.py:Declaring", "out", **settings)
    assert train("mine.py:Declaring", "out", allow_cleartext=True, **settings) == {}


@pytest.mark.parametrize(
    "suite",
    [
        "allow_cleartext: true\nruns: [{attacks: [knn]}]",
        "runs: [{attacks: [knn], allow_cleartext: true}]",
        "train: {a: {defense: osnip, allow_cleartext: true}}\nruns: [{attacks: [knn]}]",
    ],
)
def test_a_suite_cannot_consent(suite, usual):
    Path("suite.yaml").write_text(suite)
    with pytest.raises(InputError, match="allow_cleartext: unknown key"):
        run(HTTP, suite="suite.yaml", **usual)


@pytest.mark.parametrize("address", ["head.example:6379", "ray://head.example:10001", "auto"])
def test_a_cluster_elsewhere_is_refused_by_its_address(address, usual, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "head.example:6379")
    with pytest.raises(InputError, match=CONSENT):
        run(attack="knn", executor="ray", ray_address=address, **usual)


def test_a_suites_training_text_counts_for_a_cluster(tiny_folder):
    Path("suite.yaml").write_text(
        "train: {a: {defense: osnip, data: own.txt}}\nruns: [{defenses: [osnip:checkpoint=$a], benchmarks: [kept]}]"
    )
    with pytest.raises(InputError, match=CONSENT):
        run(suite="suite.yaml", model=tiny_folder, executor="ray", ray_address="head.example:6379")


@pytest.mark.parametrize(("name", "address"), [("node.example", "127.0.0.1"), (socket.gethostname(), "node.example")])
def test_a_node_elsewhere_is_refused_whenever_it_joins(name, address, monkeypatch):
    ray = pytest.importorskip("ray")
    from osnip_bench.cluster.options import RayOptions
    from osnip_bench.cluster.pool import WorkerHandle, WorkerPool, __version__

    here = {"Alive": True, "Resources": {"CPU": 2}}
    here |= {"NodeManagerHostname": socket.gethostname(), "NodeManagerAddress": "127.0.0.1"}
    nodes = [here]
    call = SimpleNamespace(remote=lambda *_: "startup")
    monkeypatch.setattr(ray, "nodes", lambda: nodes)
    monkeypatch.setattr(WorkerPool, "_spawn", lambda _: WorkerHandle(SimpleNamespace(call=call), "startup"))
    monkeypatch.setattr(WorkerPool, "result", lambda *_: __version__)
    pool = WorkerPool(RayOptions(), "cpu", stay_here=True)
    nodes.append(here | {"NodeManagerHostname": name, "NodeManagerAddress": address})
    with pytest.raises(InputError, match=CONSENT):
        pool._check_startup(pool.workers[0])
    assert not pool.ready()
    with pytest.raises(InputError, match=CONSENT):
        WorkerPool(RayOptions(), "cpu", stay_here=True)
    assert WorkerPool(RayOptions(), "cpu").workers


@pytest.mark.parametrize("options", ["url=http://service.example,token=s3cret", "url=http://me:s3cret@service.example"])
def test_a_token_never_goes_over_remote_plain_http(options, usual):
    with pytest.raises(InputError, match="unencrypted") as caught:
        run(f"http:{options}", "knn", allow_cleartext=True, **usual)
    assert "s3cret" not in str(caught.value)


def test_a_servers_key_never_goes_over_remote_plain_http(usual, monkeypatch):
    monkeypatch.setenv("OSNIP_BENCH_SERVER_KEY", "s3cret")
    with pytest.raises(InputError, match="unencrypted") as caught:
        run(benchmark="lookup", server="http://server.example/v1", allow_cleartext=True, **usual)
    assert "s3cret" not in str(caught.value)


def test_a_protector_needs_no_consent(tiny_model, monkeypatch):
    from osnip_bench.defenses.http_service import Http

    monkeypatch.setattr(Http, "_post", lambda *_: {"text": "Hello you"})
    assert Protector(HTTP, model=tiny_model)("Hello Ivo") == "Hello you"
