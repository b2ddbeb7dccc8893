"""One design for each category. Each chooses its structure at random as well as its sizes.

`x` and `z` are half the width and half the depth.
"""

import itertools
from collections.abc import Callable

import numpy as np

from data_prep.sources.procedural.workshop import Workshop

_SIDES = (-1, 1)


def _legs(w: Workshop, x: float, z: float, height: float) -> None:
    """Four legs, straight or splayed, round or square, and sometimes braced."""
    radius, sides, splay = w.between(0.015, 0.035), w.pick((4, 10)), w.pick((0, 0, 0.15)) * height
    x, z, braced = x - radius, z - radius, w.chance(0.3)
    for i, k in itertools.product(_SIDES, _SIDES):
        w.rod((i * (x + splay), 0, k * (z + splay)), (i * x, height, k * z), radius, sides=sides)
    x, y, z = x + 0.7 * splay, 0.3 * height, z + 0.7 * splay
    for side in _SIDES if braced else ():
        w.rod((side * x, y, -z), (side * x, y, z), 0.012)
        w.rod((-x, y, side * z), (x, y, side * z), 0.012)


def _pedestal(w: Workshop, x: float, z: float, height: float) -> None:
    """One column, on a disc or on a star of feet."""
    w.disc((0.03, height), w.between(0.025, 0.06))
    reach = min(x, z) * w.between(0.7, 1.1)
    if w.chance(0.5):
        w.disc((0, 0.03), reach)
        return
    for angle in np.linspace(0, 2 * np.pi, w.pick((3, 4, 5)), endpoint=False):
        w.rod((0, 0.1, 0), (reach * np.sin(angle), 0.02, reach * np.cos(angle)), 0.02)


def _panels(w: Workshop, x: float, z: float, height: float) -> None:
    for side in _SIDES:
        w.box((side * x, side * (x - 0.04)), (0, height), (-z, z))


def _sled(w: Workshop, x: float, z: float, height: float) -> None:
    for side in _SIDES:
        corners = [(side * x, y, k * z) for y, k in ((height, 1), (0, 1), (0, -1), (height, -1))]
        for start, end in itertools.pairwise(corners):
            w.rod(start, end, 0.015)


def _back(w: Workshop, x: float, z: float, bottom: float, height: float) -> None:
    """A solid, slatted or ladder back that rises from the rear edge."""
    lean, top = w.between(0, 0.3), bottom + height
    style = w.pick(("solid", "slats", "ladder"))
    if style == "solid":
        w.box((-x, x), (bottom, top), (-z, -z + w.between(0.02, 0.08)), lean=lean, soft=True)
        return
    for across in np.linspace(-x, x, 2 + round(x / 0.06) if style == "slats" else 2):
        w.rod((across, bottom, -z), (across, top, -z - lean * height), 0.015, sides=6)
    for share in (1,) if style == "slats" else (1, 0.7, 0.4):
        y, rear = bottom + share * height, -z - lean * share * height
        w.box((-x, x), (y - 0.06, y), (rear - 0.01, rear + 0.01))


def _arms(w: Workshop, x: float, z: float, bottom: float) -> None:
    top = bottom + w.between(0.18, 0.26)
    for side in _SIDES:
        w.box((side * x - 0.025, side * x + 0.025), (top - 0.03, top), (-z - 0.03, z))
        w.rod((side * x, bottom, z - 0.03), (side * x, top, z - 0.03), 0.015)


def chair(w: Workshop) -> None:
    x, z, height = w.between(0.19, 0.3), w.between(0.19, 0.28), w.between(0.3, 0.55)
    seat = height + w.between(0.02, 0.1)
    w.pick((_legs, _legs, _pedestal, _sled, _panels))(w, x, z, height)
    w.box((-x, x), (height, seat), (-z, z), soft=True)
    _back(w, x, z, seat, w.between(0.25, 0.75))
    if w.chance(0.4):
        _arms(w, x, z, seat)


def stool(w: Workshop) -> None:
    x, height = w.between(0.14, 0.24), w.between(0.25, 0.85)
    seat = (height, height + w.between(0.03, 0.12))
    if w.chance(0.6):
        w.disc(seat, x, soft=True)
        w.pick((_legs, _pedestal))(w, 0.75 * x, 0.75 * x, height)
    else:
        w.box((-x, x), seat, (-x, x), soft=True)
        w.pick((_legs, _sled, _panels))(w, x, x, height)


def bench(w: Workshop) -> None:
    x, z, height = w.between(0.5, 1.1), w.between(0.15, 0.28), w.between(0.35, 0.48)
    w.pick((_legs, _sled, _panels))(w, 0.9 * x, z, height)
    for rear, front in itertools.pairwise(np.linspace(-z, z, w.pick((2, 4, 5)))):
        w.box((-x, x), (height, height + 0.04), (rear, front - 0.02))
    if w.chance(0.6):
        _back(w, x, z, height, w.between(0.3, 0.55))
        if w.chance(0.5):
            _arms(w, x, z, height)


def table(w: Workshop) -> None:
    x, z, height = w.between(0.3, 1), w.between(0.28, 0.55), w.between(0.35, 0.95)
    top = (height, height + w.between(0.02, 0.07))
    if w.chance(0.3):
        w.disc(top, 1.2 * z, soft=True)
        w.pick((_legs, _pedestal))(w, 0.7 * z, 0.7 * z, height)
        return
    w.box((-x, x), top, (-z, z), soft=True)
    x, z = 0.92 * x, 0.92 * z
    w.pick((_legs, _legs, _panels, _sled))(w, x, z, height)
    extra = w.pick(("none", "none", "shelf", "drawers"))
    if extra == "shelf":
        w.box((-x, x), (0.25 * height, 0.25 * height + 0.02), (-z, z), soft=True)
    elif extra == "drawers":
        side = w.pick(_SIDES)
        w.box((side * x, side * 0.35 * x), (w.between(0, 0.6) * height, height), (-z, z))


def sofa(w: Workshop) -> None:
    x, z, floor = w.between(0.4, 1.3), w.between(0.36, 0.5), w.pick((0, 0.08, 0.18))
    seat, arm = w.between(0.36, 0.48), w.between(0.1, 0.25)
    if floor:
        _legs(w, x, z, floor)
    w.box((-x, x), (floor, seat), (-z, z), soft=True)
    back = (seat, seat + w.between(0.25, 0.6))
    w.box((-x, x), back, (-z, -z + 0.2), lean=w.between(0, 0.25), soft=True)
    arm_top = seat + w.between(0.1, 0.3)
    for side in w.pick((_SIDES, _SIDES, _SIDES, ())):
        w.box((side * x, side * (x + arm)), (floor, arm_top), (-z, z), soft=True)
    if x > 0.8 and w.chance(0.5):
        side = w.pick(_SIDES)
        w.box((side * x, side * (x - 0.7)), (0, seat), (z, z + w.between(0.5, 0.9)), soft=True)


def bed(w: Workshop) -> None:
    x, z, floor = w.between(0.4, 1), w.between(0.9, 1.1), w.between(0.05, 0.3)
    top, style = floor + w.between(0.15, 0.35), w.pick(("plain", "plain", "bunk", "four-poster"))
    _legs(w, x, z, floor)
    w.box((-x, x), (floor, top), (-z, z), soft=True)
    _back(w, x, z, top, w.between(0.2, 0.7))
    if w.chance(0.4):
        w.box((-x, x), (floor, top + w.between(0.1, 0.3)), (z, z + 0.04))
    if style == "plain":
        return
    height = w.between(1.3, 2)
    _legs(w, x, z, height)
    if style == "bunk":
        w.box((-x, x), (height - 0.2, height), (-z, z), soft=True)
        return
    for side in _SIDES:
        w.rod((side * x, height, -z), (side * x, height, z), 0.025)
        w.rod((-x, height, side * z), (x, height, side * z), 0.025)


def cabinet(w: Workshop) -> None:
    x, z, height = w.between(0.2, 0.9), w.between(0.14, 0.3), w.between(0.5, 2.1)
    floor, doors = w.pick((0, 0, 0.15)), w.pick((0, 0, 0.4, 1))
    if floor:
        _legs(w, x, z, floor)
    closed = floor + doors * (height - floor)
    if doors:
        w.box((-x, x), (floor, closed), (-z, z))
        w.box((-0.03, 0.03), (0.5 * closed, 0.7 * closed), (z, z + 0.03), soft=True)
    if doors == 1:
        return
    for across in np.linspace(-x, x, w.pick((2, 2, 3, 4))):
        w.box((across - 0.01, across + 0.01), (closed, height), (-z, z))
    for y in np.linspace(closed, height, 2 + int((height - closed) / w.between(0.3, 0.6))):
        w.box((-x, x), (y, y + 0.02), (-z, z))
    if w.chance(0.6):
        w.box((-x, x), (closed, height), (-z, -z + 0.01), soft=True)


def lamp(w: Workshop) -> None:
    height, shade, reach = w.between(0.25, 1.5), w.between(0.1, 0.26), w.pick((0, 0, 0.4))
    style = w.pick(("disc", "plinth", "vase", "tripod"))
    if style == "tripod":
        spread = 0.25 * height
        for angle in np.radians([0, 120, 240]):
            w.rod((spread * np.sin(angle), 0, spread * np.cos(angle)), (0, height, 0), 0.012)
    else:
        foot = w.between(0.08, 0.18)
        if style == "plinth":
            w.box((-foot, foot), (0, 0.05), (-foot, foot))
        else:
            w.disc((0, 0.03), foot)
        w.rod((0, 0, 0), (0, height, 0), 0.08 if style == "vase" else 0.012, 0.012)
    top = height + w.between(0.15, 0.32)
    narrowed, sides = shade * w.between(0.3, 1), w.pick((20, 20, 4))
    for z in (reach, -reach) if reach and w.chance(0.4) else (reach,):
        w.rod((0, height, 0), (0, top, z), 0.01)
        w.rod((0, height, z), (0, top, z), shade, narrowed, sides=sides, closed=False, soft=True)


DESIGNS: dict[str, Callable[[Workshop], None]] = {
    design.__name__: design for design in (chair, table, sofa, bed, cabinet, lamp, stool, bench)
}
