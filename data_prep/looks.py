"""The light and the materials of one rendered view."""

import dataclasses
from typing import Self

import numpy as np


@dataclasses.dataclass(frozen=True)
class Lighting:
    """A key light, an ambient light, and one on the camera.

    Attributes:
        direction: Towards the key light, in the camera's axes: right, down and forward.
        tint: The colour of all three.
        gloss: The strength of the key light's highlight.
    """

    direction: tuple[float, ...] = (-0.35, -0.75, -0.56)
    ambient: float = 0.3
    key: float = 0.45
    headlight: float = 0.3
    tint: tuple[float, ...] = (1, 1, 1)
    gloss: float = 0
    casts_shadows: bool = False

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        """From above and mostly from the camera's side, between warm and cold."""
        direction, warmth = rng.uniform([-1, -1, -1], [1, -0.2, 0.2]), rng.uniform(-0.06, 0.1)
        return cls(
            direction=tuple(direction / np.linalg.norm(direction)),
            ambient=rng.uniform(0.25, 0.55),
            key=rng.uniform(0.25, 0.7),
            headlight=rng.uniform(0.05, 0.3),
            tint=(1 + warmth, 1, 1 - warmth),
            gloss=rng.uniform(0, 0.35),
            casts_shadows=True,
        )


@dataclasses.dataclass(frozen=True)
class Paint:
    """A colour and a wavy grain for each of a mesh's M materials, in place of their own.

    Attributes:
        colours: (M, 3) from 0 to 255.
        waves: (M, 2, 3) wave vectors: of the grain, and of the swell that bends it.
        contrasts: (M,) of the grain.
    """

    colours: np.ndarray
    waves: np.ndarray
    contrasts: np.ndarray

    @classmethod
    def random(cls, rng: np.random.Generator, materials: int) -> Self:
        """Three finishes at most, as on a real object, however many parts the mesh has."""
        colours = rng.uniform(35, 235, (3, 1)) + rng.uniform(5, 45, (3, 1)) * rng.normal(
            size=(3, 3)
        )
        waves = rng.normal(size=(3, 2, 3)) * [[60], [8]]
        contrasts = rng.uniform(-0.15, 0.2, 3).clip(0)
        chosen = rng.integers(3, size=materials)
        return cls(colours.clip(10, 255)[chosen], waves[chosen], contrasts[chosen])

    def at(self, materials: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """(N,) materials at (N, 3) positions to (N, 3) colours."""
        grain, swell = np.einsum("nwd,nd->wn", self.waves[materials], positions)
        shade = 1 + self.contrasts[materials] * np.sin(grain + 4 * np.sin(swell))
        return self.colours[materials] * shade[:, None]
