"""What finding the object is worth: held-out objects, small and off-centre in generated scenes."""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import recon_jax
from benchmarks.timing import print_row
from data_prep.framing import object_box
from recon_jax.data.clutter import Backgrounds
from recon_jax.data.dataset import Dataset
from recon_jax.evaluation.summary import interval
from recon_jax.inference.framer import Views
from recon_jax.markup import with_margin
from recon_jax.metrics import point_scores

_SIZE = (640, 480)


def placed(view: bytes, share: float, rng: np.random.Generator) -> Image.Image:
    """The object anywhere in a transparent photo, spanning that share of its height."""
    picture = Image.open(io.BytesIO(view))
    picture = picture.crop(object_box(picture))
    size = np.ceil(np.array(picture.size) * share * _SIZE[1] / max(picture.size)).astype(int)
    layer = Image.new("RGBA", _SIZE)
    layer.paste(picture.resize(size.tolist()), tuple(rng.integers(_SIZE - size + 1).tolist()))
    return layer


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    model, dataset = recon_jax.load(arguments.run), Dataset(arguments.data)
    records = [dataset.record(row) for row in dataset.rows_with("points", arguments.split)]
    scenes, rng = Backgrounds.generated(arguments.split), np.random.default_rng(0)
    print_row(["Object's share of the height", "Whole photo", "Found", "True box", "True mask"])
    print_row(["---"] * 5)
    for share in (0.25, 0.5, 0.9, None):
        ways: list[list[Views]] = [[], [], [], []]
        for number, record in enumerate(records):
            layer = placed(record.views[0], share or 0.6, rng)
            photo = scenes.picture(number).resize(_SIZE).convert("RGBA")
            photo.alpha_composite(layer)
            if not share:
                box = object_box(layer)
                photo, layer = photo.crop(box), layer.crop(box)
            ways[0].append(Views.of(photo, boxes=(0, 0, *photo.size)))
            ways[1].append(Views.of(photo))
            ways[2].append(Views.of(photo, boxes=object_box(layer)))
            ways[3].append(Views.of(ImageOps.expand(layer, 8)))
        cells = []
        for objects in ways:
            pairs = zip(model.reconstruct_many(objects), records, strict=True)
            scores = [point_scores(s.points, r.points)["chamfer"] for s, r in pairs]
            cells.append(with_margin(interval(scores), 2))
        print_row([f"{share:.0%}" if share else "Cropped to it", *cells])
