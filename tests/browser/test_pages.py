"""Each kind of page, opened from a file in Chromium. `make test-browser` runs these."""

import shutil
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

import cyclebed
from cyclebed import examples
from tests.reports.runs import HOSTILE, TEN_MS, blocking_calls, poisson, scenario

playwright = pytest.importorskip("playwright.sync_api")

FAULTS = Path(__file__).with_name("faults.js").read_text(encoding="utf-8")
ALL_HINTED = """[...document.querySelectorAll(".wide")].every(
  (each) => !each.checkVisibility() || each.scrollWidth <= each.clientWidth + 1
    || each.classList.contains("cut"))"""
LAPTOP, PHONE, PAPER = 1280, 360, 688  # A4, less its margins
KERNEL = f"{Path(examples.__file__).with_name('matmul_kernels.py')}:tiled"
MEASURED = Path(__file__).parents[1] / "cyclebed" / "stored" / "format1" / "measurements.csv"
SHORT = {"duration": "0.3 s", "warmup": "0.1 s"}
SMALL = {"model": "mobilenet_v2", "batch": 2, "max_wait": "1 ms", "slo": {"p99": "5 ms"}}
DOWN = {"at": "4 s", "target": "fleet/1", "kind": "down", "duration": "3 s"}


def timed(rate, **top):
    return scenario(top, model=TEN_MS, arrivals=poisson(rate), slo={"p99": "50 ms"})


def hostile():
    made = timed(100)
    made["machines"] = {"W" * 40: made["machines"]["fleet"]}
    return made | {"name": HOSTILE, "workloads": {HOSTILE: made["workloads"]["w"]}}


PAGES = {
    "inference": lambda: cyclebed.run(
        scenario(SHORT, **SMALL, arrivals=poisson(900)), explain=True
    ),
    "fault": lambda: cyclebed.run(timed(330, faults=[DOWN]), set={"machines.fleet.count": 2}),
    "fleet": lambda: cyclebed.run(timed(20_000, **SHORT), set={"machines.fleet.count": 200}),
    "names": lambda: cyclebed.run(hostile()),
    "llm": lambda: cyclebed.run("llama-on-trn2", set={"duration": "6 s", "warmup": "1 s"}),
    "transcode": lambda: cyclebed.run("transcode-on-vt1", set={"duration": "20 min"}),
    "camera": lambda: cyclebed.run("camera-two-apps", set={"duration": "3 s"}),
    "kernel": lambda: cyclebed.run("hbm-bank-layout", set=SHORT),
    "script": lambda: cyclebed.run("tvm-barrier"),
    "testbed": lambda: blocking_calls(threads=1),
    "profile": lambda: cyclebed.profile("mobilenet_v2", on="inf2.xlarge"),
    "profile on a camera": lambda: cyclebed.profile("mobilenet_v2", on="axis-q1656"),
    "profile of a decoder": lambda: cyclebed.profile("llama-3.1-8b", on="inf2.xlarge", tp=2),
    "profile of a kernel": lambda: cyclebed.profile(
        KERNEL, on="inf2.xlarge", shapes={"m": 512, "k": 512, "n": 512}
    ),
    "plan": lambda: cyclebed.plan(timed(300)),
    "sweep": lambda: cyclebed.sweep(timed(300), vary={"machines.fleet.count": [1, 2, 3]}, jobs=1),
    "sweep of names": lambda: cyclebed.sweep(
        hostile(), vary={"name": ["<img src=y>", "b"]}, jobs=1
    ),
    "compare": lambda: cyclebed.compare(cyclebed.run(timed(100)), cyclebed.run(timed(150))),
    "validate": lambda: cyclebed.validate(MEASURED),
    "calibrate": lambda: cyclebed.calibrate(MEASURED),
}


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Opens a kind of page, and fails if it logs an error or asks for anything but itself."""
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (program := next(found, None)):
        pytest.skip("there is no Chromium on PATH")

    @cache
    def address(kind):
        return (PAGES[kind]().save(tmp_path_factory.mktemp("page")) / "report.html").as_uri()

    @contextmanager
    def open_page(kind):
        page, errors, requests = context.new_page(), [], []
        page.on("pageerror", errors.append)
        page.on("console", lambda said: said.type in ("error", "warning") and errors.append(said))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address(kind))
        yield page
        page.close()
        assert errors == []
        assert [url for url in requests if not url.startswith("data:")] == [address(kind)]

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-gpu"])
        context = browser.new_context(offline=True)
        context.set_default_timeout(10_000)
        yield open_page
        browser.close()


@pytest.mark.parametrize("kind", PAGES)
def test_a_page_reads_on_a_laptop_a_phone_and_paper(opened, kind):
    with opened(kind) as page:
        for width, media in ((LAPTOP, "screen"), (PHONE, "screen"), (PAPER, "print")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(media=media)
            assert page.evaluate(FAULTS) == [], width
            if width == PHONE:
                assert page.locator(".verdict > strong").bounding_box()["y"] < 500
                page.wait_for_function(ALL_HINTED)
        page.wait_for_function("!document.querySelector('details:not([open])')")


def test_a_clipped_label_and_an_empty_chart_would_be_seen(opened):
    with opened("fault") as page:
        page.eval_on_selector("svg text", "text => text.setAttribute('x', -500)")
        page.eval_on_selector_all("svg [clip-path]", "all => all.forEach(each => each.remove())")
        faults = " ".join(page.evaluate(FAULTS))
        assert "is clipped" in faults
        assert "is empty" in faults


def test_the_slider_shows_a_machine_going_down_and_play_moves_it(opened):
    with opened("fault") as page:
        slider = page.locator("#slider")
        lost, other = (page.locator(f".part[title^='fleet/{n}/chip0/core0:'] b") for n in (1, 0))
        mean = lost.inner_text()
        slider.fill(str(int(slider.get_attribute("max")) * 55 // 100))  # 5.5 s of 10
        assert (lost.inner_text(), other.inner_text()) == ("down", "100%")
        assert page.inner_text(".outage") == "down from 4 s to 7 s"
        assert page.inner_text("#moment").startswith("at 5.")
        page.click("#whole")
        assert lost.inner_text() == mean != "0%"
        page.click("#play")
        page.wait_for_function("document.getElementById('slider').value > 2")
        page.click("#play")
        assert page.inner_text("#play") == "Play"


def test_the_timeline_zooms_from_a_call_to_an_instruction(opened):
    def shown_s():
        number, unit = page.inner_text("#range").split(",")[0].split()
        return float(number) * {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}[unit]

    def point_at(track):
        row = page.locator(f".tracks div[title$='{track}']").bounding_box()
        canvas = page.locator("canvas").bounding_box()
        page.mouse.move(x := canvas["x"] + canvas["width"] / 2, y := row["y"] + row["height"] / 2)
        return x, y

    with opened("testbed") as page:
        page.locator("canvas").scroll_into_view_if_needed()
        first_s = shown_s()
        page.click("#zoom-in")
        assert shown_s() == pytest.approx(first_s / 2, rel=0.02)
        page.click("#zoom-execution")
        execution_s = shown_s()
        point_at("serve-1")
        assert page.inner_text("#pointed").startswith("nrt_execute: ")
        page.mouse.dblclick(*point_at("core0/tensor"))
        assert shown_s() < execution_s / 1.9
        before = page.inner_text("#range")
        x, y = point_at("dma queue 0")
        page.mouse.down()
        page.mouse.move(x - 300, y)
        page.mouse.up()
        assert page.inner_text("#range") != before
        assert page.inner_text("#range").split(",")[0] == before.split(",")[0]
        page.click("#zoom-all")
        assert shown_s() > first_s


def test_a_row_of_the_table_leads_to_its_operator_and_keys_go_on_from_there(opened):
    with opened("profile") as page:
        rows = page.locator("details tr:has(a[data-bar])")
        page.click("details:has(a[data-bar]) summary")
        name, following = (rows.nth(n).locator("a").inner_text() for n in (0, 1))
        time = rows.first.locator("td.number").first.inner_text()
        rows.first.locator("a").click()
        page.wait_for_function("document.activeElement.id === 'canvas'")
        said, _, shown = page.inner_text("#pointed").partition(" on ")[0].rpartition(": ")
        assert said == name
        assert float(shown.split()[0]) == pytest.approx(float(time.split()[0]), rel=0.02)
        page.keyboard.press("ArrowRight")
        assert page.inner_text("#pointed").startswith(f"{following}: ")
        page.keyboard.press("ArrowDown")
        assert page.inner_text("#pointed").endswith("/tensor")
        page.keyboard.press("Escape")
        assert page.inner_text("#pointed") == ""


def test_a_slider_shows_its_point_beside_the_baseline(opened):
    with opened("sweep") as page:
        slider, now = page.locator("#sliders input[type=range]"), page.locator("#current")
        slider.fill("2")
        page.click("#pin")
        slider.fill("0")
        assert now.locator("h3").inner_text() == "Now: count = 1"
        assert page.inner_text("#baseline h3") == "Baseline: count = 3"
        assert "SLO missed" in now.inner_text()
        assert "SLO met" in page.inner_text("#baseline")
        assert now.locator(".spread i").count() > 5
        busy = int(now.locator(".part", has_text="core0").inner_text().split()[-1].rstrip("%"))
        assert busy == 100


def test_names_in_the_sliders_are_only_text(opened):
    with opened("sweep of names") as page:
        page.locator("#sliders input").fill("0")
        assert "<img src=x onerror=alert(1)>" in page.inner_text("#current")
        assert page.inner_text("#sliders output") == "<img src=y>"
        assert page.locator("img").count() == 0
