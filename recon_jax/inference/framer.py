"""From an object's pictures, as a user gives them, to the squares that a model sees."""

import dataclasses
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from data_prep.errors import UserError
from data_prep.framing import CROP_MARK, Box, frame, has_outline, load_picture, locate
from data_prep.images import PictureLike, picture_name
from recon_jax.data.front_end import FrontEnd
from recon_jax.inference.finder import Finder
from recon_jax.methods.base import RunSettings


@dataclasses.dataclass(frozen=True)
class Views:
    """One object's pictures, each with a mask or None, and a box or None."""

    pictures: Sequence[PictureLike]
    masks: Sequence[PictureLike | None]
    boxes: Sequence[Box | None]

    @classmethod
    def of(cls, images: Any, masks: Any = None, boxes: Any = None) -> Self:
        """Each argument is for one view or is a list, as `Model.reconstruct` takes them."""
        is_several = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
        pictures = list(images) if is_several else [images]
        has_several_masks = isinstance(masks, list | tuple) or (
            is_several and getattr(masks, "ndim", 0) > 2
        )
        is_one_box = boxes is not None and all(isinstance(side, Real) for side in boxes)
        masks = masks if masks is None or has_several_masks else [masks]
        return cls(
            pictures,
            _one_for_each(len(pictures), "masks", masks),
            _one_for_each(len(pictures), "boxes", [boxes] if is_one_box else boxes),
        )


class Framed(NamedTuple):
    """(V, S, S, 4) uint8, and what the user should know about them."""

    pixels: np.ndarray
    warnings: list[str]


class Framer:
    """Frames views as training did, and looks for an object that nothing marks off."""

    def __init__(self, settings: RunSettings, front_end: FrontEnd, knows_clutter: bool) -> None:
        self._settings, self._knows_clutter = settings.pictures, knows_clutter
        self._finder = Finder.of(settings, front_end)

    def __call__(self, views: Views) -> Framed:
        framed, warnings = [], []
        for view, mask, box in zip(views.pictures, views.masks, views.boxes, strict=True):
            picture = load_picture(view, mask, box)
            if not has_outline(picture):
                is_whole = box is None and picture.info.get("comment") != CROP_MARK
                if is_whole and self._finder and (found := self._finder(picture)):
                    picture = locate(picture, picture_name(view), box=found).picture
                if not self._knows_clutter:
                    warnings.append(
                        f"{picture_name(view)} has neither a plain nor a transparent background, "
                        "so the shape may be poor; cut the object out, or give its mask"
                    )
            framed.append(frame(picture, self._settings.size, self._settings.framing))
        return Framed(np.stack(framed), warnings)


def _one_for_each(count: int, name: str, given: Any) -> list[Any]:
    if given is not None and len(given) != count:
        raise UserError(f"got {count} pictures and {len(given)} {name}; give one for each")
    return [None] * count if given is None else list(given)
