"""The index, what training may retrieve from it, and runs that retrieve, as a user has them."""

import dataclasses
import functools
import io
import json
import shutil
import warnings

import jax
import numpy as np
import pytest
import trimesh
from PIL import Image
from support import assert_trees_equal, contents, guided_words, run_program, start_program

import recon_jax
from data_prep.errors import UserError
from data_prep.jobs import Plan
from data_prep.mesh_files import load_mesh
from data_prep.records import product_from_mesh
from data_prep.settings import RecordSettings
from data_prep.sources import procedural
from data_prep.writer import write_dataset
from recon_jax.config import load_config
from recon_jax.data import augment
from recon_jax.data.dataset import Dataset
from recon_jax.data.front_end import FrontEnd
from recon_jax.data.retrieval import Describer
from recon_jax.data.shape_index import Name, ShapeIndex
from recon_jax.evaluation.scoring import evaluate
from recon_jax.main import main
from recon_jax.methods.base import TrainStage
from recon_jax.training import loop
from recon_jax.training.run_folder import load_metadata, load_variables, save_variables

ALONE = {"model.variant": "retrieval"}


def index_of(run):
    return ShapeIndex.from_arrays(load_variables(run / "index.safetensors"))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guided") / "run"
    assert main(guided_words(data, folder, {"data.labelled_fraction": 0.75})) == 0
    return folder


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """8 training shapes that each come three times in one group. Only one is a 'rare' one."""
    jobs = [
        j for j in procedural.plan(8, RecordSettings(3, 48, 2048)).jobs if j.entry.split == "train"
    ]
    copies = [
        dataclasses.replace(job, entry=dataclasses.replace(job.entry, id=f"{job.entry.id}-{n}"))
        for job in jobs
        for n in range(3)
    ]
    rare = procedural.plan(48, RecordSettings(3, 48, 2048)).jobs[-1]
    entry = dataclasses.replace(rare.entry, id="only", category="rare", split="train")
    folder = tmp_path_factory.mktemp("data") / "twins"
    write_dataset(Plan([*copies, dataclasses.replace(rare, entry=entry)]), folder, workers=1)
    return folder


def test_the_search_matches_float64():
    rng = np.random.default_rng(0)
    names = [Name(str(n), "ab"[n == 7], f"g{n // 3}") for n in range(30)]
    features, queries = rng.normal(size=(30, 2, 6)).astype("f2"), rng.normal(size=(4, 3, 6))
    features[20] = features[5] = 9 * queries[3, :2]
    categories, groups = ["a", "b", "unknown", None], ["g0", "g0", "g4", "none"]
    index = ShapeIndex(names, features, np.zeros((30, 1, 3)), "", 16)
    found, similarities = index.search(queries, 3, categories=categories, skipped_groups=groups)
    for query, category, group, numbers, values in zip(
        queries, categories, groups, found, similarities, strict=True
    ):
        scores = {
            number: np.mean([(np.float64(features[number]) @ view).max() for view in query])
            for number, name in enumerate(names)
            if name.group != group and (name.category == category or category not in ("a", "b"))
        }
        best = sorted(scores, key=lambda number: -scores[number])[:3]
        assert list(numbers) == (best + [-1] * 3)[:3]
        np.testing.assert_allclose(values[: len(best)], [scores[n] for n in best], rtol=1e-5)
    assert list(found[3, :2]) == [5, 20]


class StoppedError(Exception):
    """Ends a run once its batches are known."""


@pytest.mark.parametrize(
    "changes",
    [{}, {"encoder.name": "gradients", "encoder.frozen": True, "retrieval.encoder.name": "shared"}],
    ids=["pixels", "cached tokens"],
)
def test_training_never_retrieves_a_shapes_own_group(twins, tmp_path, monkeypatch, changes):
    def stop(self, stage: TrainStage, feed, *_):
        raise StoppedError(feed.labelled(0, 300)[0])

    monkeypatch.setattr(loop.StageLoop, "__init__", stop)
    with pytest.raises(StoppedError) as stopped:
        main(guided_words(twins, tmp_path, changes))
    (batch,), dataset, index = stopped.value.args, Dataset(twins), index_of(tmp_path)
    rows = dataset.rows("train")
    group_of = {point.tobytes(): row.group for row in rows for point in dataset.record(row).points}
    own, found = ([group_of[c[0].tobytes()] for c in batch[key]] for key in ("points", "retrieved"))
    assert set(own) == {row.group for row in rows} and len(set(found)) > 3
    assert all(a != b for a, b in zip(own, found, strict=True))

    # Left to itself, every clean view would find its own group, and the run took the next best.
    views = index.features[:, :3].astype(np.float64)
    cosines = np.einsum("qvd,nkd->qvnk", views, index.features.astype(np.float64)).max(axis=-1)
    is_own = np.array([[a.group == b.group for b in rows] for a in rows])[:, None]
    assert np.take_along_axis(is_own, cosines.argmax(axis=-1)[:, None], axis=-1).all()
    others = np.where(is_own, -1, cosines)
    matches = load_variables(tmp_path / "stages" / "index.safetensors")["matches"][..., :1]
    np.testing.assert_allclose(
        np.take_along_axis(others, matches, -1)[..., 0], others.max(-1), atol=2e-3
    )


def test_the_index_holds_the_labelled_training_shapes_alone(run, data):
    index, dataset = index_of(run), Dataset(data)
    rows = {row.id: row for row in dataset.rows("train")}
    assert len(index) == 24 and {name.id for name in index.names} < rows.keys()
    for name, points in zip(index.names, index.points, strict=True):
        np.testing.assert_array_equal(points, dataset.record(rows[name.id]).points[:1024])
    np.testing.assert_allclose(np.linalg.norm(np.float32(index.features), axis=-1), 1, atol=1e-3)


def test_a_prediction_is_the_networks_on_the_shape_that_it_reports(model, records):
    views = records[0].views
    shape = model.reconstruct(views)
    similarities = [match.similarity for match in shape.retrieved]
    assert len(similarities) == 3 and similarities == sorted(similarities, reverse=True)
    assert shape.category == shape.retrieved[0].category
    pictures = augment.plain(model.frame_views(views))[None].repeat(2, axis=0)
    clouds = np.stack([match.points for match in shape.retrieved[:2]])
    first, second = jax.jit(model.method.network.apply)(model.variables, pictures, clouds)
    np.testing.assert_allclose(shape.points, first, atol=1e-5)
    assert np.abs(shape.points - second).max() > 1e-4
    again = model.reconstruct(views[::-1])
    assert again.retrieved == shape.retrieved and np.array_equal(again.points, shape.points)


def test_the_point_branch_runs_once_for_each_shape(model, records, monkeypatch):
    predictor, calls = model._predictor, []
    encode = predictor._encode_shapes
    monkeypatch.setattr(predictor, "_encode_shapes", lambda x: calls.append(1) or encode(x))
    predictor.use(predictor.index)
    found = [model.reconstruct(record.views).retrieved[0].id for record in records * 2]
    assert len(calls) == len(set(found)) > 1


def test_predict_names_what_it_retrieved_from_an_unmasked_picture(
    run, model, records, tmp_path, capsys
):
    noise = np.random.default_rng(0).integers(256, size=(48, 48, 3), dtype=np.uint8)
    view = Image.open(io.BytesIO(records[0].views[0]))
    Image.alpha_composite(Image.fromarray(noise).convert("RGBA"), view).save(tmp_path / "a.png")
    with warnings.catch_warnings(action="error"):
        shape = model.reconstruct(tmp_path / "a.png", category="Table")
    assert {match.category for match in shape.retrieved} == {"table"}
    words = ["predict", run, tmp_path / "a.png", "--category=table", f"--out={tmp_path}/a.ply"]
    assert main(list(map(str, words))) == 0
    lines = capsys.readouterr().out.splitlines()[-3:]
    for match, line in zip(shape.retrieved, lines, strict=True):
        assert f"'{match.id}' in 'table', similarity {match.similarity:.3f}" in line


def test_retrieval_alone_is_the_full_models_baseline(run, data, tmp_path):
    assert main(guided_words(data, tmp_path, ALONE | {"data.labelled_fraction": 0.75})) == 0
    for name in ("validation.json", "validation_cluttered.json"):
        alone, full = (
            json.loads((folder / "eval" / name).read_text())["results"][0]["objects"]
            for folder in (tmp_path, run)
        )
        assert [o["chamfer"] for o in alone] == [o["baselines"]["retrieved shape"] for o in full]
        assert [o["retrieved"] for o in alone] == [o["retrieved"] for o in full]
    assert load_metadata(tmp_path / "weights.safetensors") == {"origin": "index"}


def test_a_category_with_one_shape(twins, tmp_path, refusal, records):
    one = {"data.category": "rare"}
    line = refusal(*guided_words(twins, tmp_path / "run", one))
    assert "'only' and its near-duplicates" in line and "variant=v1" in line
    assert "use bed, " in refusal(*guided_words(twins, tmp_path / "run", {"data.category": "car"}))
    assert not (tmp_path / "run").exists()
    assert main(guided_words(twins, tmp_path / "run", ALONE | one)) == 0
    shape = recon_jax.load(tmp_path / "run").reconstruct(records[0].views)
    assert [match.id for match in shape.retrieved] == ["only"]
    np.testing.assert_array_equal(shape.points, shape.retrieved[0].points)


def test_an_empty_missing_or_foreign_index_is_named(copy, data, tmp_path):
    path, own = copy / "index.safetensors", index_of(copy)
    other = ALONE | {"retrieval.encoder.name": "parts:Encoder", "data.category": "bed"}
    assert main(guided_words(data, tmp_path / "other", other)) == 0
    report = json.loads((tmp_path / "other" / "eval" / "validation.json").read_text())
    assert list(report["results"][0]["categories"]) == ["bed"]
    for spoil, message in [
        (functools.partial(save_variables, path, own.only([]).to_arrays()), "holds no shapes"),
        (functools.partial(shutil.copy, tmp_path / "other" / path.name, path), "another encoder"),
        (functools.partial(shutil.copy, copy / "weights.safetensors", path), "is not an index"),
        (path.unlink, "is missing"),
    ]:
        spoil()
        with pytest.raises(UserError, match=message):
            recon_jax.load(copy)


@pytest.fixture
def meshes(tmp_path):
    (tmp_path / "new" / "Rings").mkdir(parents=True)
    trimesh.creation.torus(1, 0.3).export(tmp_path / "new" / "Rings" / "torus.stl")
    (tmp_path / "new" / "broken.obj").write_text("no mesh")
    trimesh.creation.cone(1, 3).export(tmp_path / "cone.ply")
    return tmp_path / "new", tmp_path / "cone.ply"


def test_added_shapes_are_retrieved_and_change_no_weights_or_scores(copy, meshes, capsys):
    before = contents(copy)
    assert main(["add", str(copy), str(meshes[0])]) == 0
    assert "broken.obj" in capsys.readouterr().err and before.items() <= contents(copy).items()
    model = recon_jax.load(copy)
    assert model.add_shapes(meshes[1], category="Cones") == ["cone.ply"]
    assert model.categories[-2:] == ("cones", "rings")

    torus = load_mesh(meshes[0] / "Rings" / "torus.stl")
    picture = product_from_mesh(torus, "another camera", RecordSettings(1, 48)).record.views[0]
    shape = model.reconstruct(picture)
    assert (shape.retrieved[0].id, shape.category) == ("Rings/torus.stl", "rings")
    assert [match.id for match in model.reconstruct(picture, "cones").retrieved] == ["cone.ply"]

    # Even the validation shapes themselves would not be found.
    added = ShapeIndex.from_arrays(load_variables(copy / "added.safetensors"))
    tempting = dataclasses.replace(added, features=9 * np.abs(added.features))
    save_variables(copy / "added.safetensors", tempting.to_arrays())
    assert recon_jax.load(copy).reconstruct(np.eye(9)).category in ("cones", "rings")
    scored = json.loads(before[copy / "eval" / "validation.json"])["results"]
    assert evaluate(copy, split="validation")["results"] == scored


def test_adding_never_replaces_a_shape_unasked(copy, meshes, refusal, capsys):
    model, cone = recon_jax.load(copy), meshes[1]
    model.add_shapes(cone)
    before = contents(copy)
    trimesh.creation.box().export(cone)
    with pytest.raises(UserError, match="no shape was added"):
        model.add_shapes(cone)
    assert "added before" in capsys.readouterr().err
    assert "does not exist" in refusal("add", copy, cone.with_name("missing.obj"))
    assert "is not a mesh" in refusal("add", copy, copy / "run.json")
    assert contents(copy) == before
    assert model.add_shapes(cone, overwrite=True) == ["cone.ply"]
    added = ShapeIndex.from_arrays(load_variables(copy / "added.safetensors"))
    fewer = dataclasses.replace(added, points=added.points[:, :9])
    save_variables(copy / "added.safetensors", fewer.to_arrays())
    assert "another count of points" in refusal("add", copy, cone)
    (box,) = added.points
    np.testing.assert_allclose(np.abs(box).max(axis=1), 3**-0.5 / 2, atol=1e-6)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path):
    longer = {"train.steps": 400, "train.checkpoints": 8, "data.augmentation": "strong"}
    run_program(guided_words(data, tmp_path / "whole", longer))
    process = start_program(guided_words(data, tmp_path / "killed", longer))
    next(line for line in process.stdout if line.startswith("train 150/"))
    process.kill()
    process.communicate()
    assert "train: resuming from step" in run_program(
        guided_words(data, tmp_path / "killed", longer)
    )
    assert_trees_equal(
        *(
            load_variables(tmp_path / n / "stages" / "train.safetensors")
            for n in ("whole", "killed")
        )
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"model.variant": "psgn"},
        {"encoder.name": "parts:Encoder", "branch.grouping": "multi", "data.category": "bed"},
    ],
)
def test_other_networks_train_and_predict(changes, data, records, tmp_path):
    assert main(guided_words(data, tmp_path, changes)) == 0
    shape = recon_jax.load(tmp_path).reconstruct(records[0].views[0])
    assert shape.points.shape == (1024, 3) and bool(shape.retrieved) == ("encoder.name" in changes)


@pytest.mark.parametrize(
    ("name", "size", "pooling"),
    [
        ("gradients", 16, "flatten"),
        pytest.param("resnet18", 64, "first", marks=pytest.mark.slow),
        pytest.param("swin_nano", 64, "mean", marks=pytest.mark.slow),
        pytest.param("dinov2_small", 56, "first", marks=pytest.mark.slow),
    ],
)
def test_any_encoder_describes_a_shape_by_its_views_mean(name, size, pooling, records):
    changes = {"encoder.name": name, "size": size, "pooling": pooling, "match": "mean", "views": 3}
    changes = {f"retrieval.{key}": value for key, value in changes.items()}
    s = load_config("configs/realpoint3d.py", changes | {"pictures.size": size, "data.clutter": 0})
    variables, front_end = s.retrieval.starting_variables(0), FrontEnd(s.encoder, {})
    describer = Describer(s.retrieval, variables, s.pictures, [False], front_end)
    pixels = np.stack([s.pictures.pixels(view) for view in records[0].views])
    tokens = np.float64(FrontEnd(s.retrieval.encoder, variables)(pixels))
    pooled = {"flatten": tokens.reshape(3, -1), "mean": tokens.mean(1), "first": tokens[:, 0]}
    total = sum(feature / np.linalg.norm(feature) for feature in pooled[pooling])
    (found,) = describer.of_shape(records[0], "id")
    np.testing.assert_allclose(found, total / np.linalg.norm(total), atol=1e-5)
