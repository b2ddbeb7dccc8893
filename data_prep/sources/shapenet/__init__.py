"""ShapeNet: the published renderings, voxels and clouds, and what they lack from the meshes."""

import collections
import dataclasses
import functools
import statistics
from collections.abc import Sequence
from pathlib import Path

from data_prep.errors import UserError
from data_prep.files import stable_integer
from data_prep.jobs import Job, Plan, Product
from data_prep.records import generators, product_from_mesh, shape_record
from data_prep.schema import SHAPES, Record
from data_prep.settings import RecordSettings
from data_prep.silhouettes import cell_centres, share_inside
from data_prep.sources.shapenet import files
from data_prep.sources.shapenet.files import Files, Tree
from data_prep.sources.shapenet.selection import select

_PARTS = {"rendering": "pictures", "binvox": "voxels", "cloud": "points"}
_CHECKED_OBJECTS, _CHECKED_VIEWS = 15, 4
_LEAST_AGREEMENT = 0.95  # real files reach 1.0, and about 0.8 with two axes swapped


def plan(
    root: Path,
    settings: RecordSettings,
    splits: Path | None = None,
    categories: Sequence[str] = (),
    *,
    render: bool = False,
    keep_overlaps: bool = False,
) -> Plan:
    """With `render`, the meshes are drawn even where there are published renderings."""
    tree = Tree(root)
    chosen = select(tree, splits, categories, keep_overlaps)
    found = {entry: tree.objects.get(key, Files()) for key, entry in chosen.entries.items()}
    if render:
        if not any(own.mesh for own in found.values()):
            raise UserError(f"--render needs meshes; unpack ShapeNetCore.v1 or .v2 in {root}")
        found = {entry: own._replace(rendering=None) for entry, own in found.items()}
    _check_agreement(list(found.values()))
    downloaded = {part for own in found.values() for part in _PARTS if getattr(own, part)}
    derived: collections.Counter[str] = collections.Counter()
    jobs = []
    for entry, own in found.items():
        if entry.split == "unlabelled":
            own = Files(own.rendering) if own.rendering else Files(mesh=own.mesh)
        lacking = [part for part in _PARTS if not getattr(own, part)]
        derived.update(_PARTS[part] for part in lacking if own.mesh)
        missing = [] if own.mesh else [_PARTS[part] for part in lacking if part in downloaded]
        build = functools.partial(_build, own, entry.id, settings)
        job = Job(entry, entry.id, build, [path for path in own if path])
        if not any(own):
            job = dataclasses.replace(job, build="none of its files is there")
        elif chosen.is_listed and missing and (entry.split == "test" or not own.rendering):
            job = dataclasses.replace(
                job, build=f"it has no {missing[0]}, and no mesh to give them"
            )
        elif not own.rendering and not own.mesh:
            job = dataclasses.replace(job, entry=dataclasses.replace(entry, split=SHAPES))
        elif own == Files(own.rendering) and not chosen.is_listed:
            job = dataclasses.replace(job, entry=dataclasses.replace(entry, split="unlabelled"))
        jobs.append(job)
    notes = [
        f"the {part} of {count:,} objects come from their meshes" for part, count in derived.items()
    ]
    drawing = dataclasses.replace(settings, views=max(settings.views, 24), points=8192, seed=0)
    if "rendering" in downloaded and drawing != RecordSettings(photo_size=settings.photo_size):
        notes.append("the published renderings are kept as they are; --render draws new ones")
    if alone := sum(job.entry.split == SHAPES for job in jobs):
        notes.append(
            f"{alone:,} objects have neither renderings nor a mesh, so nothing trains on them"
        )
    return Plan(
        jobs, [*chosen.notes, *notes], chosen.is_listed, labelled_share=chosen.labelled_share
    )


def _build(own: Files, object_id: str, settings: RecordSettings) -> Product:
    product = Product(Record([]))
    if own.mesh and not own.rendering:
        product = product_from_mesh(files.read_mesh(own.mesh), object_id, settings)
    elif own.mesh and not (own.binvox and own.cloud):
        product = Product(shape_record(files.read_mesh(own.mesh), object_id, settings))
    record = product.record
    if own.rendering:
        views, cameras = files.read_renderings(own.rendering, settings.views)
        record = dataclasses.replace(record, views=views, cameras=cameras)
    if own.binvox:
        record = dataclasses.replace(record, voxels=files.read_binvox(own.binvox))
    if own.cloud:
        points = files.read_cloud(own.cloud, settings.points, generators(object_id, settings)[1])
        record = dataclasses.replace(record, points=points)
    return dataclasses.replace(product, record=record)


def _check_agreement(objects: list[Files]) -> None:
    """Some public copies have swapped axes or another scale, which nothing later would show."""
    for part in ("binvox", "cloud"):
        pairs = [
            (own.rendering, path)
            for own in objects
            if own.rendering and (path := getattr(own, part))
        ]
        pairs.sort(key=lambda pair: stable_integer(pair[0].parent.name))
        shares = []
        for rendering, path in pairs[:_CHECKED_OBJECTS]:
            try:
                pictures = Record(*files.read_renderings(rendering, _CHECKED_VIEWS))
                if part == "binvox":
                    points = cell_centres(files.read_binvox(path))
                else:
                    points = files.read_cloud(path, 2048, generators("", RecordSettings())[1])
            except UserError:  # its own job names it
                continue
            shares.append(share_inside(points, pictures))
        if shares and (share := statistics.median(shares)) < _LEAST_AGREEMENT:
            raise UserError(
                f"only {share:.0%} of the {_PARTS[part]} in files such as {pairs[0][1]} land on "
                "their renderings, so this copy has other axes or another scale; use the original"
            )
