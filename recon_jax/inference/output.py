"""How `predict` writes a shape."""

import dataclasses
from pathlib import Path

from data_prep.errors import UserError
from data_prep.files import staged
from recon_jax.inference.shape import SUFFIXES, Shape, check_size, checked_suffix

_SEEN_ENDING = "_seen.png"


@dataclasses.dataclass(frozen=True)
class Output:
    """The options that apply to each file.

    Attributes:
        size: A length, and the side that has it.
        seen: Also write the framed views beside the shape.
    """

    mesh: bool = False
    size: tuple[float, str] | None = None
    seen: bool = False
    overwrite: bool = False

    def check(self, path: Path) -> None:
        checked_suffix(path, self.mesh)
        if self.size:
            check_size(*self.size)
        for file in (path, *[_seen_path(path)] * self.seen):
            if file.exists() and not self.overwrite:
                raise UserError(f"{file} already exists; choose another --out or add --overwrite")

    def write(self, shape: Shape, path: Path) -> None:
        if self.seen:  # first, since it may show why a shape is empty
            with staged(_seen_path(path)) as draft:
                shape.seen_picture().save(draft)
        (shape.scaled(*self.size) if self.size else shape).save(path, self.mesh)


def is_seen_picture(file: Path) -> bool:
    """Whether `predict` wrote it, beside a shape."""
    stem = file.name.removesuffix(_SEEN_ENDING)
    return stem != file.name and any(file.with_name(stem + s).exists() for s in SUFFIXES)


def _seen_path(path: Path) -> Path:
    return path.with_name(path.stem + _SEEN_ENDING)
