"""The docs' links hold, and their examples run as written, with tiny configs for the presets."""

import os
import re
import shlex
import subprocess
import sys
import webbrowser
from pathlib import Path

import pytest
from support import ROOT, TINY, TINY_GUIDED, TINY_VOXELS, succeed, write
from workspace import cutout, photo, write_meshes, write_photos

PAGES = sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
CONFIG = """
import runpy

real = runpy.run_path({path!r})
PRESETS = real["PRESETS"]


def get_config(preset):
    config = real["get_config"]("default")
    with config.ignore_type():
        config.update_from_flattened_dict({changes!r})
    return config
"""


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")], ids=lambda p: p.stem
)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], anchor


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """What the README leaves a user with."""
    folder = tmp_path_factory.mktemp("workspace")
    for name, tiny in ("ssmp", TINY), ("realpoint3d", TINY_GUIDED), ("wga_swin", TINY_VOXELS):
        changes = tiny | {"data.procedural_objects": 48}
        config = CONFIG.format(path=str(ROOT / "configs" / f"{name}.py"), changes=changes)
        write(folder / "configs" / f"{name}.py", config)
    for name in ("examples", "benchmarks"):
        (folder / name).symlink_to(ROOT / name)
    write_meshes(folder / "my_meshes", each=5)
    write_meshes(folder / "more_meshes", ["sofa"], each=5)
    write_photos(folder / "my_photos", busy=True)
    write_photos(folder / "objects")
    for name, azimuth in ("photo", 30), ("front", 0), ("side", 90):
        write(folder / f"{name}.jpg", photo(0, azimuth))
    write(folder / "mask.png", cutout(0).getchannel("A"))
    succeed("prepare", "meshes", folder / "my_meshes", "--out", folder / "data", "--views=8")
    places = f"--data={folder}/data", f"--workdir={folder}/runs/mine"
    succeed("train", f"--config={folder}/configs/ssmp.py:small", *places)
    return folder


def run_line(line, monkeypatch):
    """In this process where that is the same, which spares the imports."""
    first, *rest = shlex.split(line, comments=True)
    if first == "recon-jax":
        succeed(*rest)
    elif first == "export":
        (path,) = re.fullmatch(r"PYTHONPATH=(.*)", *rest).groups()
        monkeypatch.syspath_prepend(path)
    else:
        programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": programs, "PYTHONPATH": str(ROOT / "tests")}
        subprocess.run(line, shell=True, check=True, env=environment)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem
)
def test_a_pages_examples_run(page, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    monkeypatch.setattr(webbrowser, "open", lambda url: True)
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, {})
        else:
            for line in code.splitlines():
                run_line(line, monkeypatch)


@pytest.mark.slow
def test_every_benchmark_that_the_docs_name_imports():
    from benchmarks.__main__ import SECTIONS

    names = {name for page in PAGES for name in re.findall(r"benchmarks\.\w+", page.read_text())}
    names |= {f"benchmarks.{section}" for section in SECTIONS}
    subprocess.run([sys.executable, "-c", f"import {', '.join(names)}"], cwd=ROOT, check=True)
