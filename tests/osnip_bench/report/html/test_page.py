import json
import os
import shutil
from itertools import combinations

import matplotlib
import pytest
from matplotlib.figure import Figure
from PIL import Image, PngImagePlugin

from osnip_bench._internal.errors import InputError
from osnip_bench.document import render
from osnip_bench.records.schema import Flag, Labels, Metric, PluginSpec, Record, Sample, Spec
from osnip_bench.report.html.page import CHARACTERS, SHOWS_PROMPT, read_figure, saved_samples
from osnip_bench.report.html.page import PROMPTS as MOST_PROMPTS
from osnip_bench.report.html.plot import panels
from osnip_bench.report.plot import charts, draw, height
from osnip_bench.report.tables.frontier import frontiers

HOSTILE = """</style><script>document.title='ran'</script><img src=x onerror="document.title='ran'">{{ 7*7 }}"""
ARABIC = "مرحبا بالعالم"
PROMPTS = [HOSTILE, "x" * 600, f"{ARABIC} \u202e reversed \ud800", "never shown"]


def rate(value):
    return Metric(value=value, low=max(0, value - 0.05), high=min(1, value + 0.05), n=40)


def cell(defense, task, value, access="table", prompts=(), model="tiny", **fields):
    role = "benchmark" if task in ("fidelity", "wikitext") else "attack"
    spec = Spec(
        model={"name": model, "revision": "abc123", "dtype": "float32", "wire_dtype": "float32"},
        defense=PluginSpec(name=defense),
        data={"name": "builtin", "limit": 4, "count": 4, "content": "c"},
        seed=42,
        **{role: PluginSpec(name=task)},
    )
    saved = [{"prompt": text, "sent": text, "pieces": [[text, True], [" wrong", False]]} for text in prompts]
    names = ["agreement"] if role == "benchmark" else ["top1", "top5", "top10", "content", "leaked", "secret"]
    return Record(
        id=f"{defense}-{task}-{model}",
        status=fields.pop("status", "ok"),
        spec=spec,
        labels=Labels(defense=defense, task=task, access=access if role == "attack" else None),
        metrics={} if value is None else dict.fromkeys(names, rate(value)),
        samples=[Sample(index=row, group=row, values={}, saved=text) for row, text in enumerate(saved)],
        environment={"created": "2026-01-02T03:04:05+00:00", "torch": "2.99", "hardware": "Abacus"},
        command=["run", f"--defense={defense}", f"--attack={task}"],
        **fields,
    )


def png(path, **notes):
    info = PngImagePlugin.PngInfo()
    for name, text in notes.items():
        info.add_text(name, text)
    Image.new("RGB", (1600, 400), "steelblue").save(path, "PNG", pnginfo=info)
    return path


def render_page(records, figures=()):
    return render(records, "html", figures)


def plot_of(records):
    return next(iter(charts(frontiers(records))), None)


def drawn(plot):
    figure = Figure(figsize=(3.5, height(plot, 3.5)), layout="constrained")
    draw(figure, [(axes := figure.subplots(), plot)])
    return axes


def test_the_plot_takes_each_rates_worst_fair_attack():
    records = [
        cell("a", "knn", 0.1),
        cell("a", "norm", 0.5),
        cell("a", "oracle", 1, "key"),
        cell("a", "fidelity", 0.75),
    ]
    records[0].metrics["secret"] = rate(0.8)
    plot = plot_of(records)
    (mark,) = plot.marks
    assert mark.text == "Lets out 50.0% of the words (norm) and 80.0% of the secrets (knn); keeps 75.0%"
    lines = [line.get_xydata().ravel().tolist() for line in drawn(plot).lines[:3]]
    assert lines == [pytest.approx(ends) for ends in ([70, 50, 80, 50], [75, 45, 75, 55], [75, 50])]


def test_a_sanitizer_is_plotted_by_its_secrets():
    records = [cell("a", "knn", 0.9), cell("a", "fidelity", 0.75)]
    records[0].metrics["secret"], records[0].labels.aim = rate(0.2), "secrets"
    axes = drawn(plot_of(records))
    assert (axes.get_ylabel(), axes.lines[2].get_xydata().tolist()) == ("Secrets that get out (%)", [[75, 20]])


def test_a_plot_of_knn_alone_says_so_and_carries_the_verdicts_doubt():
    records = [cell("a", "knn", 0.1), cell("a", "fidelity", 0.75)]
    plot, page = plot_of(records), render_page(records)
    assert plot.caption[-1].startswith("Only knn ran")
    assert [text.get_text() for text in drawn(plot).texts] == ["a (?)"]
    verdict, frontier = page.partition('id="leaderboard"')[0].split('id="frontier"')
    assert all("Only knn ran, so it may leak more." in part for part in (verdict, frontier))
    assert "strongest" not in frontier


def test_the_plot_is_the_same_every_time_and_draws_a_name_as_it_is():
    records = [cell("$nonsense^{$", task, 0.5) for task in ("knn", "fidelity")]
    svg = panels(plot_of(records))
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert panels(plot_of(records)) == svg
    assert "nonsense" not in "".join(svg.values())
    assert drawn(plot_of(records)).texts[0].get_text().startswith(r"\$nonsense^{\$")


def test_a_doubled_perplexity_is_plotted_at_half():
    wikitext = cell("a", "wikitext", None)
    wikitext.metrics["ppl"] = Metric(value=40, baseline=20, n=4, unit="number")
    plot = plot_of([cell("a", "knn", 0.1), wikitext, cell("b", "knn", 0.2)])
    assert plot.marks[0].utility[0] == 50
    assert plot.warnings[-1].startswith("! b: Not drawn")


def test_the_plot_never_pairs_two_models():
    assert plot_of([cell("a", "knn", 0.1), cell("a", "fidelity", 0.9, model="other")]) is None


def test_the_names_of_equal_points_stay_apart_and_inside_a_narrow_plot():
    names = [f"defense-with-a-name-{number}" for number in range(12)]
    axes = drawn(plot_of([cell(name, task, 1) for name in names for task in ("knn", "fidelity")]))
    assert sorted(text.get_text() for text in axes.texts) == sorted(names)
    boxes, frame = [text.get_window_extent() for text in axes.texts], axes.get_window_extent()
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(frame.contains(*box.p0) and frame.contains(*box.p1) for box in boxes)


def test_samples_are_bounded_and_the_strongest_attack_is_first():
    rates = {"weak": 0.1, "strong": 0.9, "fair": 0.5, "weakest": 0}
    records = [cell("a", task, value, prompts=["y" * 5000] * 9) for task, value in rates.items()]
    records += [cell("a", "oracle", 1, "key", ["z"]), cell("none", "knn", 1, prompts=["z"])]
    found = saved_samples(records)
    assert list(found) == ["a", "none"]
    assert [attempt.record.labels.task for attempt in found["a"]] == ["strong", "fair", "weak"]
    assert len(found["a"][0].examples) == MOST_PROMPTS
    example = found["a"][0].examples[0]
    assert example.is_cut
    assert example.pieces == [("y" * CHARACTERS, True)]


def test_the_worst_prompt_is_first_and_its_secrets_are_marked():
    record = cell("a", "knn", 0.5, prompts=["mild"] * 4 + ["Hi, this is Ann Lee, PIN 4821, in Rome"])
    worst = record.samples[-1]
    worst.id, worst.values = HOSTILE, {"secret": (1, 3), "exposed": (2, 3)}
    worst.saved["secrets"] = [[12, 19, HOSTILE, "leaked"], [25, 29, "pin", "exposed"], [34, 38, "city", "hidden"]]
    example = saved_samples([record])["a"][0].examples[0]
    marked = [(text, state) for text, _, state in example.prompt if state]
    assert marked == [("Ann Lee", "leaked"), ("4821", "exposed"), ("Rome", "hidden")]
    page = render([record], "html", leaks=True)
    assert 'id="leaks"' in page
    assert "<script>" not in page


def test_a_doubt_stands_under_its_table():
    leaderboard = render_page([cell("a", "knn", 0.1)]).partition('id="leaderboard"')[2].partition('id="tables"')[0]
    assert '<li class="doubt"><bdi dir="ltr">! a [fewer-attacks]: Only knn ran' in leaderboard


def test_a_figure_is_named_by_its_title_or_else_its_file(tmp_path):
    titled = read_figure(png(tmp_path / "keys.png", Title="Keys", Description="Five of them"))
    assert (titled.title, titled.description) == ("Keys", "Five of them")
    assert read_figure(png(tmp_path / "layers.png")).title == "layers.png"


@pytest.mark.parametrize("fault", ["missing", "text", "jpeg", "cut"])
def test_a_figure_that_is_no_png_is_refused(tmp_path, fault):
    path = tmp_path / "figure.png"
    if fault == "jpeg":
        Image.new("RGB", (4, 4)).save(path, "JPEG")
    elif fault != "missing":
        path.write_bytes(b"<svg/>" if fault == "text" else png(path).read_bytes()[:200])
    with pytest.raises(InputError, match=r"figure\.png"):
        render_page([cell("a", "knn", 0.5)], [path])


def test_a_page_without_samples_says_how_to_get_them():
    page = render_page([cell("a", "knn", 0.5)])
    assert "--save-samples" in page
    assert "This page holds prompt text" not in page
    assert all(fact in page for fact in ("abc123", "torch 2.99", "Abacus", "--defense=a"))


def test_an_older_version_of_a_defense_gets_no_command():
    old = cell("a", "norm", 0.5, contents={"defense": {"source": "old"}})
    old.environment["created"] = "2025-01-01T00:00:00+00:00"
    page = render_page([old, cell("a", "knn", 0.5)])
    assert "--attack=knn" in page
    assert "--attack=norm" not in page
    assert "No command gives some records of <bdi>a [older" in page


def test_a_figure_of_the_users_text_is_embedded_only_on_request(tmp_path):
    records, figures = [cell("a", "knn", 0.5)], [png(tmp_path / "layers.png", Warning=SHOWS_PROMPT)]
    assert "image/png" not in render(records, "html", figures)
    assert "image/png" in render(records, "html", figures, show_prompts=True)


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    records = [
        cell(defense, task, value, prompts=PROMPTS if task == "knn" else (), flags=[Flag("own", HOSTILE)])
        for defense, value in (("none", 1), (HOSTILE, 0.5), ("w" * 200, 0.2), (ARABIC, 0.1))
        for task in ("knn", "norm", "fidelity")
    ]
    records.append(cell("broken", "knn", None, status="failed", reason=f"Because {HOSTILE}"))
    figures = [png(folder / "a.png", Title=HOSTILE, Description=HOSTILE), png(folder / "it's {{ 7 }} & more.png")]
    (folder / "report.html").write_text(render_page(records, figures), encoding="utf-8")
    return folder / "report.html"


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (chromium and driver):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs chromium and chromedriver on PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    # Chromium's sandbox does not start in most containers. The last flag keeps the browser itself off the network.
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


@pytest.fixture(scope="module", params=[1280, 360])
def opened(browser, page_file, request):
    screen = {"width": request.param, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(page_file.as_uri())
    browser.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert browser.execute_script("return innerWidth") == request.param
    return browser


def texts(browser, selector):
    return browser.execute_script("return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector)


@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_opens_with_the_whole_verdict_and_one_frontier_and_folds_the_rest(browser, tmp_path, width):
    records = [cell(name, task, 0.95) for name in ("none", "a") for task in ("knn", "fidelity")]
    (tmp_path / "page.html").write_text(render_page(records), encoding="utf-8")
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get((tmp_path / "page.html").as_uri())
    assert texts(browser, "h2")[0].startswith("a does not hide the prompt")
    boxes = "return [...document.querySelectorAll(arguments[0])].map(e => e.getBoundingClientRect())"
    cells = browser.execute_script(boxes, ".rates td, .steps li")
    assert cells and all(box["right"] <= width and box["bottom"] <= 800 for box in cells)
    assert len([box for box in browser.execute_script(boxes, "svg") if box["width"]]) == 1
    assert texts(browser, "details[open]") == []


def test_only_tables_scroll_sideways(opened):
    hidden = "return [...document.querySelectorAll(arguments[0])].some(e => e.scrollWidth > e.clientWidth)"
    assert not opened.execute_script(hidden, "html, .text, pre")
    if opened.execute_script("return innerWidth") == 360:
        assert opened.execute_script(hidden, ".scroll")


def test_the_style_applies_and_the_images_decode(opened):
    assert opened.execute_script("return getComputedStyle(document.querySelector('.scroll')).overflowX") == "auto"
    assert opened.execute_script("return [...document.images].map(image => image.naturalWidth)") == [1600, 1600]
    assert len(texts(opened, ".wide [id^=leaked-point-]")) == 4


def test_nothing_is_requested_or_blocked(opened, page_file):
    events = [json.loads(line["message"])["message"] for line in opened.get_log("performance")]
    urls = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert {url for url in urls if not url.startswith("data:")} == {page_file.as_uri()}
    assert opened.get_log("browser") == []


def test_markup_in_any_text_shows_literally_and_runs_nothing(opened):
    assert opened.title == "osnip-bench report"
    assert texts(opened, "script, [onerror]") == []
    for selector in ("#leaderboard tbody", "figcaption", ".doubt", "#samples summary", ".text"):
        assert any(HOSTILE in text for text in texts(opened, selector)), selector
    assert any(f"Because {HOSTILE}" in text for text in texts(opened, "#verdict .warning"))
    assert opened.execute_script("return [...document.images].map(e => e.alt)") == [HOSTILE, "it's {{ 7 }} & more.png"]


def test_wrong_guesses_are_marked_without_colour_and_the_page_warns_of_its_text(opened):
    style = "const s = getComputedStyle(document.querySelector('.text s')); return s.textDecorationLine"
    assert opened.execute_script(style) == "line-through"
    assert set(texts(opened, ".text s")) == {" wrong"}
    assert "holds prompt text" in texts(opened, "header")[0]
    assert "never shown" not in texts(opened, "body")[0]


def test_right_to_left_text_keeps_to_its_place(opened):
    (body,) = texts(opened, "body")
    assert "\u202e" not in body
    assert f"{ARABIC} \\u202e reversed \\ud800" in body
    # The count after the name starts with a digit, which would jump to the left of a name that is not isolated.
    name, rate = opened.execute_script(
        "const line = [...document.querySelectorAll('#samples summary')]"
        ".find(e => e.innerText.startsWith(arguments[0]));"
        "return [...line.children].map(e => e.getClientRects()[0].left)",
        ARABIC,
    )
    assert name < rate
