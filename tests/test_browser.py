"""The report, `show` and the demo in Chromium."""

import io
import os
import re
import select
import shutil
import signal
import socket
import urllib.error
import urllib.request
import webbrowser

import numpy as np
import pytest
import trimesh
from PIL import Image
from support import prepare, start_program, write

import recon_jax
from data_prep.sources.procedural import make_mesh
from recon_jax.evaluation.scoring import evaluate

pytestmark = pytest.mark.slow

MARKUP = ("<img src=x onerror=window.ran=1>", "<script>window.ran=1", "\"'><b>{{7*7}}&amp;")
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
SOFTWARE_WEBGL = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := os.environ.get("RECON_JAX_CHROMIUM") or shutil.which("chromium")):
        pytest.skip("chromium is not on PATH, and RECON_JAX_CHROMIUM is not set")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET + SOFTWARE_WEBGL)


@pytest.fixture
def page(browser):
    """It fails on a script's error, and on a request that would leave this machine."""
    page, faults = browser.new_page(viewport={"width": 1200, "height": 900}), []
    page.set_default_timeout(120_000)
    elsewhere = re.compile(r"^https?://(?!127\.0\.0\.1[:/])")
    page.route(elsewhere, lambda route: faults.append(route.request.url) or route.abort())
    page.on("pageerror", lambda error: faults.append(str(error)))
    yield page
    page.close()
    assert not faults


def drawn(element):
    return np.int16(Image.open(io.BytesIO(element.screenshot())).convert("RGB"))


def blue_share(pixels):
    return (pixels[..., 2] > pixels[..., 0] + 40).mean()


def assert_draws_and_turns(page, plot):
    plot.locator("canvas").first.wait_for()
    for _ in range(50):
        if blue_share(before := drawn(plot)) > 0.005:
            break
        page.wait_for_timeout(200)
    assert blue_share(before) > 0.005
    box = plot.bounding_box()
    x, y = box["x"] + box["width"] * 0.7, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 60, y, steps=4)
    page.mouse.up()
    page.wait_for_timeout(500)
    assert (np.abs(drawn(plot) - before).max(axis=2) > 40).mean() > 0.002


@pytest.mark.parametrize(("name", "score"), [("run", "chamfer"), ("voxel_run", "iou")])
def test_the_report_works_offline_and_keeps_markup_as_text(name, score, page, stored, tmp_path):
    rows = ["id,category,split"]
    for id_, category in zip(MARKUP, ("chair", "table", "sofa"), strict=True):
        triangles = trimesh.triangles.to_kwargs(make_mesh(category, 0).triangles)
        write(tmp_path / "meshes" / f"{id_}.stl", trimesh.Trimesh(**triangles))
        rows.append(f'"{id_.replace(chr(34), 2 * chr(34))}",<i>seats</i>,test')
    write(tmp_path / "meshes" / "manifest.csv", "\n".join(rows))
    prepare("meshes", tmp_path / "meshes", tmp_path / "data")
    (result,) = evaluate(run := stored(name), tmp_path / "data")["results"]
    page.context.set_offline(True)
    page.goto((run / "eval" / "test.html").as_uri())

    ranked = sorted(result["objects"], key=lambda each: each[score], reverse=score == "iou")
    assert page.locator("h3 .id").all_text_contents() == [each["id"] for each in ranked]
    assert {each["id"] for each in ranked} == set(MARKUP) and page.evaluate("window.ran") is None
    category, count, scored, baseline, *_ = page.locator("tbody tr > *").all_text_contents()
    assert (category, count) == ("<i>seats</i>", "3")
    expected = [*result[f"{score}_interval"].values()]
    expected.append(next(iter(result["mean_over_objects"]["baselines"].values())))
    assert np.float64([*scored.split(" ± "), baseline]) == pytest.approx(expected, abs=0.006)
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 3
    assert page.locator(".plot").count() == 3
    assert_draws_and_turns(page, page.locator(".plot").last)
    for half in np.array_split(drawn(page.locator(".plot").first), 2, axis=1):
        assert blue_share(half) > 0.005  # the prediction, and the truth


def test_a_shown_shape_turns_offline(page, stored, records, monkeypatch):
    page.context.set_offline(True)
    monkeypatch.setattr(webbrowser, "open", page.goto)
    recon_jax.load(stored("guided_run")).reconstruct(records[0].views).show(mesh=True)
    assert_draws_and_turns(page, page.locator(".plotly-graph-div"))


def test_the_demo_takes_pictures_and_gives_a_shape_on_this_machine_alone(
    page, stored, records, tmp_path
):
    import psutil

    run, scratch = stored("guided_run"), tmp_path / "scratch"
    scratch.mkdir()
    pictures = [write(tmp_path / f"{n}.png", view) for n, view in enumerate(records[0].views)]
    # The server's own requests would have to go through this, which notes them and never answers.
    proxy = socket.create_server(("127.0.0.1", 0))
    environment = {"TMPDIR": str(scratch), "GRADIO_SERVER_NAME": "127.0.0.2"}
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        value = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        environment[name] = environment[name.upper()] = "127.0.0.1" if name[0] == "n" else value
    with proxy, start_program(["demo", run], **environment) as process:
        try:
            url = next(line for line in process.stdout if line.startswith("Open ")).split()[1]
            listening = [c for c in psutil.Process(process.pid).net_connections() if not c.raddr]
            assert [f"http://{c.laddr.ip}:{c.laddr.port}/" for c in listening] == [url]
            with pytest.raises(urllib.error.HTTPError, match="400"):
                urllib.request.urlopen(urllib.request.Request(url, headers={"Host": "a.example"}))

            page.goto(url)
            page.locator("input[type=file]").first.set_input_files(pictures)
            with page.expect_download() as download:
                page.locator("a[download='shape.npy']").click()
            expected = recon_jax.load(run).reconstruct(pictures).points
            np.testing.assert_allclose(np.load(download.value.path()), expected, atol=1e-6)
            assert_draws_and_turns(page, page.locator(".js-plotly-plot"))

            page.goto(url)
            bad = write(tmp_path / "notes.txt", "not a picture")
            page.locator("input[type=file]").first.set_input_files(bad)
            page.wait_for_function("document.querySelector('textarea').value")
            assert page.locator("textarea").input_value().startswith("notes.txt is not in a known")
            assert list(scratch.rglob("*.png"))
            assert not select.select([proxy], [], [], 0)[0]
        finally:
            process.send_signal(signal.SIGTERM)
    assert not list(scratch.rglob("*.png"))
