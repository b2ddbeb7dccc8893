"""Which way a source's shapes stand, and the turn from there into the common frame."""

import dataclasses
import re
from typing import Self

import numpy as np

from data_prep.errors import UserError

# Where the front goes when a Y-up shape is tipped over the shortest way.
_USUAL_FRONT = {"+y": "+z", "+z": "-y", "-z": "+y", "-y": "-z", "+x": "+z", "-x": "+z"}


@dataclasses.dataclass(frozen=True)
class Axes:
    """The axes, such as "+z" and "-y", that point up and out of the front in a source's files."""

    up: str = "+y"
    front: str = "+z"

    def changed(self, up: str, front: str) -> Self:
        """With what a user typed. A new `up` without a `front` takes the usual one."""
        new_up = _spelling("up", up) if up else self.up
        usual = self.front if new_up == self.up else _USUAL_FRONT[new_up]
        new_front = _spelling("front", front) if front else usual
        if new_up[1] == new_front[1]:
            raise UserError(f"up is {new_up} and front is {new_front}; they need different axes")
        return type(self)(new_up, new_front)

    @property
    def turn(self) -> np.ndarray:
        """(3, 3) from the source's coordinates to the frame's. It never mirrors."""
        up, front = (int(f"{a[0]}1") * np.eye(3)["xyz".index(a[1])] for a in (self.up, self.front))
        return np.stack([np.cross(up, front), up, front])

    def turn_grid(self, grid: np.ndarray) -> np.ndarray:
        """The same turn of a centred (R, R, R) grid."""
        turned = grid.transpose(np.abs(self.turn).argmax(axis=1))
        return np.ascontiguousarray(np.flip(turned, tuple(np.flatnonzero(self.turn.sum(1) < 0))))


Y_UP = Axes()
Z_UP = Axes("+z", "-y")


def _spelling(role: str, text: str) -> str:
    """The sign may follow the letter, since a spreadsheet takes "-y" for a formula."""
    plain = text.strip().casefold().replace("−", "-")
    if not re.fullmatch(r"[+-]?[xyz]|[xyz][+-]", plain):
        raise UserError(f"{role} is '{text}'; use x, y, z, -x, -y or -z")
    return ("-" if "-" in plain else "+") + plain.strip("+-")
