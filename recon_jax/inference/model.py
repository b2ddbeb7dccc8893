"""A trained model: pictures in, shapes out."""

import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.axes import Y_UP
from data_prep.errors import UserError
from data_prep.framing import Box, frame, has_outline, load_picture
from data_prep.images import PictureLike, picture_name
from data_prep.schema import category_name
from recon_jax.data.front_end import FrontEnd
from recon_jax.inference.predictor import Found, Predictor, RetrievingPredictor
from recon_jax.inference.shape import Shape
from recon_jax.methods import build_method, checked_settings
from recon_jax.training.run_folder import RunFolder, load_added, load_index, load_variables


class Model:
    """The best weights of a run, with the preprocessing that they were trained with.

    Attributes:
        categories: The names of the training categories, then those of any added shapes.
    """

    def __init__(self, folder: RunFolder, with_added: bool = True) -> None:
        """Without `with_added`, it retrieves from its training shapes alone."""
        self._folder, self.description = folder, folder.description()
        if not folder.weights.exists():
            raise UserError(f"{folder.path} has no weights yet; resume its training first")
        self.settings = checked_settings(self.description.config)
        self.categories = tuple(self.description.categories)
        self.method = build_method(self.settings, self.categories)
        self.variables = load_variables(folder.weights)
        is_needed = self.settings.encoder.frozen or self.method.retrieval
        encoder = load_variables(folder.encoder) if is_needed else {}
        parts = self.method, self.variables, FrontEnd(self.settings.encoder, encoder)
        describer = self.method.describer(encoder, parts[2])
        self._predictor = RetrievingPredictor(*parts, describer) if describer else Predictor(*parts)
        self._open_index(with_added)

    def reconstruct(
        self,
        images: PictureLike | Sequence[PictureLike],
        category: str | None = None,
        *,
        masks: PictureLike | Sequence[PictureLike | None] | None = None,
        boxes: Box | Sequence[Box | None] | None = None,
    ) -> Shape:
        """Predicts the shape of one object.

        Args:
            images: One view or a list, in any order and of any sizes: paths, PIL images, or
                (H, W), (H, W, 3) or (H, W, 4) arrays of integers to 255 or floats to 1.
            category: One of `categories`, to overrule the choice of a model that makes one. A
                model that retrieves then searches that category alone.
            masks: For each view, a picture of its size that is white on the object, or None.
            boxes: For each view, the object's left, top, right and bottom in pixels, or None.
        """
        is_several = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
        views: Any = images if is_several else [images]
        most = self.method.most_views
        if not 1 <= len(views) <= most:
            raise UserError(f"got {len(views)} pictures; give from 1 to {most} of one object")
        name = None if category is None else category_name(category)
        if name is not None and not self.method.takes_category:
            raise UserError(f"this {self.settings.method} model takes no category; leave it out")
        if name not in (None, *self.categories):
            raise UserError(f"category '{category}' is unknown; use {', '.join(self.categories)}")
        has_several_masks = isinstance(masks, list | tuple) or (
            is_several and getattr(masks, "ndim", 0) > 2
        )
        is_one_box = boxes is not None and all(isinstance(side, Real) for side in boxes)
        pixels = self.frame_views(
            views,
            _one_for_each(views, "masks", masks if masks is None or has_several_masks else [masks]),
            _one_for_each(views, "boxes", [boxes] if is_one_box else boxes),
            warn=not (self.settings.data.clutter or self.description.saw_backgrounds),
        )
        ((shape,),) = self.reconstruct_batch(pixels[None], [name], [len(views)])
        return shape

    def add_shapes(
        self,
        *paths: str | os.PathLike[str],
        category: str | None = None,
        overwrite: bool = False,
        up: str = "",
        front: str = "",
    ) -> list[str]:
        """Lets the model retrieve more shapes, saves them in its run, and returns their ids.

        Args:
            paths: Mesh files, or folders as `recon-jax prepare meshes` takes them.
            category: For all of them, in place of their folders' or their manifest's.
            overwrite: Replace shapes that were added before under the same ids.
            up: The meshes' axis that points up, such as "z".
            front: The one out of their front, such as "-y".
        """
        from recon_jax.inference.adding import add_meshes  # trimesh would slow `predict`

        if not isinstance(self._predictor, RetrievingPredictor):
            raise UserError(
                f"{self._folder.path} retrieves no shapes, so it has no index to add to"
            )
        places = [Path(path).expanduser() for path in paths]
        describer, axes = self._predictor.describer, Y_UP.changed(up, front)
        ids = add_meshes(self._folder, describer, places, category, overwrite, axes)
        self._open_index(with_added=True)
        return ids

    def frame_views(
        self,
        views: Sequence[PictureLike],
        masks: Sequence[PictureLike | None] = (),
        boxes: Sequence[Box | None] = (),
        warn: bool = False,
    ) -> np.ndarray:
        """(V, S, S, 4) uint8 as the model sees them."""
        settings, framed = self.settings.pictures, []
        for view, mask, box in itertools.zip_longest(views, masks, boxes):
            picture = load_picture(view, mask, box)
            if warn and not has_outline(picture):
                warnings.warn(
                    f"{picture_name(view)} has neither a plain nor a transparent background, so "
                    "the shape may be poor; cut the object out, or give its mask",
                    stacklevel=3,
                )
            framed.append(frame(picture, settings.size, settings.framing))
        return np.stack(framed)

    def reconstruct_batch(
        self, pixels: np.ndarray, categories: Sequence[str | None], counts: Sequence[int]
    ) -> Iterator[list[Shape]]:
        """For each count, the B shapes from that many of the first (B, V, S, S, 4) framed views.

        The model chooses the category for a name that it does not know.
        """
        for found in self._predictor(pixels, categories, counts):
            yield [self._shape(found, index) for index in range(len(pixels))]

    def _open_index(self, with_added: bool) -> None:
        if not isinstance(self._predictor, RetrievingPredictor):
            return
        index = load_index(self._folder.index, self._predictor.describer.fingerprint)
        if with_added and self._folder.added.exists():
            index = index.joined(load_added(self._folder.added, index))
        self._predictor.use(index)
        new = {name.category for name in index.names} - set(self.method.categories)
        self.categories = (*self.method.categories, *sorted(new))

    def _shape(self, found: Found, index: int) -> Shape:
        (points, numbers, voxels), retrieved = found.prediction, found.retrieved[index]
        category = None if numbers is None else self.categories[numbers[index]]
        if voxels is not None:
            return Shape.from_voxels(np.array(voxels[index]), category)
        assert points is not None
        category = retrieved[0].category if retrieved else category
        return Shape(np.array(points[index]), category, retrieved=retrieved)


def _one_for_each(views: Sequence[PictureLike], name: str, given: Any) -> list[Any]:
    if given is not None and len(given) != len(views):
        raise UserError(f"got {len(views)} pictures and {len(given)} {name}; give one for each")
    return [] if given is None else list(given)


def load(run: str | os.PathLike[str]) -> Model:
    """Opens a run folder. It needs neither the dataset nor a network."""
    return Model(RunFolder(Path(run).expanduser()))
