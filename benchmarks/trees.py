"""Generated folders with as many objects as the benchmarks have, of small or linked files."""

import sys
from pathlib import Path

import numpy as np
import trimesh

from data_prep.sources import procedural

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import downloads
from support import write


def furniture(number: int) -> trimesh.Trimesh:
    category = list(procedural.DESIGNS)[number % len(procedural.DESIGNS)]
    soup = trimesh.triangles.to_kwargs(procedural.make_mesh(category, number).triangles)
    return trimesh.Trimesh(**soup)


def meshes(root: Path, count: int) -> None:
    for number in range(count):
        write(root / f"{number % 8}/{number}.obj", furniture(number).subdivide().subdivide())


def modelnet(root: Path) -> None:
    for number in range(12_311):
        split = "train" if number < 9843 else "test"
        write(root / f"c{number % 40}/{split}/c_{number}.off", furniture(number))


def shapenet(root: Path) -> None:
    """Renderings, voxels and clouds."""
    first = root / "first"
    downloads.write_shapenet(first, "0", "a", ("rendering", "binvox", "cloud"), views=24)
    names = [f"{number:032x}" for number in range(43_784)]
    for original in first.glob("*/0/a*"):
        (folder := root / original.parts[-3] / "03001627").mkdir(parents=True)
        for name in names:
            (folder / (name + original.name[1:])).symlink_to(original)
    splits = {"train": names[:30_643], "val": names[30_643:35_014], "test": names[35_014:]}
    downloads.write_json(root / "ShapeNet.json", [{"taxonomy_id": "03001627", **splits}])


def pix3d(root: Path) -> None:
    for number in range(395):
        downloads.write_pix3d_shape(root / f"model/chair/{number}", ["obj"])
    item, items = downloads.write_pix3d_photo(root, "chair/a.jpg", "chair/0", size=(800, 600)), []
    for number in range(10_069):
        (root / f"img/chair/{number}.jpg").symlink_to("a.jpg")
        box = np.add(item["bbox"], np.tile(divmod(number, 100), 2) - 50)  # so that the crops differ
        paths = {"img": f"img/chair/{number}.jpg", "model": f"model/chair/{number % 395}/model.obj"}
        items.append(item | paths | {"bbox": box.tolist()})
    downloads.write_json(root / "pix3d.json", items)


def objectnet3d(root: Path) -> None:
    write(root / "CAD/off/chair/01.off", downloads.CAD)
    seen, outline = downloads.objectnet3d_object()
    names = [f"n{number}" for number in range(90_127)]
    splits = {"train": names[:45_000], "val": names[45_000:67_000], "test": names[67_000:]}
    for shift, (split, own) in enumerate(splits.items()):
        write(root / f"Image_sets/{split}.txt", "\n".join(own))
        for count in (2, 3):
            objects = [seen | {"bbox": seen["bbox"] + shift}] * count
            downloads.write_objectnet3d_picture(root, f"{split}{count}", objects, outline)
        for name in own:
            like = f"{split}{3 if int(name[1:]) < 21_634 else 2}"
            (root / f"Images/{name}.JPEG").symlink_to(f"{like}.JPEG")
            (root / f"Annotations/{name}.mat").symlink_to(f"{like}.mat")
