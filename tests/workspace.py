"""The files that the docs and notebooks suppose a user to have."""

import trimesh
from PIL import Image
from support import write

from data_prep import scenes
from data_prep.cameras import Camera
from data_prep.render import Renderer, View
from data_prep.sources.procedural import make_mesh

CATEGORIES = ("chair", "table")


def write_meshes(folder, categories=CATEGORIES, each=8):
    """With a manifest, so that so few meshes fill every split."""
    rows = ["id,split,group"]
    for category in categories:
        for number in range(each):
            mesh = trimesh.triangles.to_kwargs(make_mesh(category, number).triangles)
            write(folder / category / f"{category}{number}.obj", trimesh.Trimesh(**mesh))
            split = ("test", "test", "validation", "train")[min(number, 3)]
            rows.append(f"{category}{number},{split},{category}{number}")
    write(folder / "manifest.csv", "\n".join(rows))


def cutout(seed, azimuth=30):
    """A chair that no dataset has."""
    view = View(Camera(azimuth, 25, 1.4), 200)
    return Image.fromarray(Renderer(make_mesh("chair", 1000 + seed)).render(view))


def photo(seed, azimuth=30, busy=False):
    view = cutout(seed, azimuth)
    scene = scenes.generated(seed).resize(view.size) if busy else Image.new("RGB", view.size, "tan")
    scene.paste(view, mask=view)
    return scene


def write_photos(folder, busy=False):
    for seed in range(3):
        write(folder / f"IMG_{seed}.jpg", photo(seed, busy=busy))
