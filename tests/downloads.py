"""Writes the benchmarks' layouts around one chair, from their publishers' own conventions."""

import json

import numpy as np
import scipy.io
import trimesh
from PIL import Image, ImageDraw
from shapes import chair
from support import write

# From the common frame to each source's.
V1 = np.array([[0, 0, 1], [0, 1, 0], [-1, 0, 0]])
BACKWARDS = np.diag([-1, 1, -1])
Z_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])


def turned(matrix, scale=1, shift=0):
    mesh = chair()
    return trimesh.Trimesh(mesh.vertices @ matrix.T * scale + shift, mesh.faces, process=False)


def silhouette(mesh, to_pixels, size):
    """Filled by Pillow, so that it owes nothing to our cameras or renderer."""
    picture = Image.new("L", size)
    for triangle in mesh.triangles:
        ImageDraw.Draw(picture).polygon((to_pixels(triangle) - 0.5).ravel().tolist(), 255)
    return picture


def photo(outline):
    """The object is red, on a background without any red."""
    noise = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8) * np.uint8([0, 1, 1])
    picture = Image.fromarray(noise).resize(outline.size)
    picture.paste((255, 0, 0), mask=outline)
    return picture


def chair_grid(side):
    """In the common frame, where the chair's 8 units of height span the grid."""
    x, y, z = (np.indices((side,) * 3) + 0.5) * 8 / side - np.reshape([2, 0, 1.5], (3, 1, 1, 1))
    return (x > 0) & (x < 4) & (z > 0) & (z < 5) & ((y < 3) | (z < 1) | ((x > 3) & (y < 5)))


def binvox(grid):
    runs = trimesh.voxel.runlength.dense_to_rle(grid.swapaxes(1, 2).ravel(), "u1").tobytes()
    return b"#binvox 1\ndim 32 32 32\ntranslate -0.2 -0.4 -0.2\nscale 0.78\ndata\n" + runs


V1_GRID = chair_grid(32).transpose(2, 1, 0)[:, :, ::-1]


def write_shapenet(root, synset, name, parts, views=2):
    """`parts` has any of rendering, binvox, cloud, v1 and v2."""
    mesh = turned(V1)
    if "rendering" in parts:
        folder = root / f"ShapeNetRendering/{synset}/{name}/rendering"
        angles = 40 + 110 * np.arange(views)
        write(
            folder / "rendering_metadata.txt", "".join(f"{a % 360} 27 0 0.8 25\n" for a in angles)
        )
        for number, a in enumerate(np.radians(angles)):
            e = np.radians(27)
            back = np.array([np.cos(e) * np.cos(a), np.sin(e), np.cos(e) * np.sin(a)])
            right = np.cross((0, 1, 0), back) / np.cos(e)

            def to_pixels(points, axes=np.stack([right, np.cross(right, back), -back])):  # noqa: B008
                seen = points @ axes.T + (0, 0, 1.75 * 0.8)
                return 68.5 + 149.84 * seen[:, :2] / seen[:, 2:]

            picture = Image.new("RGB", (137, 137), "grey")
            picture.putalpha(silhouette(mesh, to_pixels, (137, 137)))
            write(folder / f"{number:02d}.png", picture)
    if "binvox" in parts:
        write(root / f"ShapeNetVox32/{synset}/{name}/model.binvox", binvox(V1_GRID))
    if "cloud" in parts:
        points = trimesh.sample.sample_surface(mesh, 30_000, seed=0)[0]
        file = write(root / f"ShapeNetV1PointCloud/{synset}/{name}.points.ply.npy", b"")
        np.save(file, points[points[:, 1].argsort()])  # in order, as no prefix may be trusted
    if "v1" in parts:
        write(root / f"ShapeNetCore.v1/{synset}/{name}/model.obj", mesh)
    if "v2" in parts:
        file = root / f"ShapeNetCore.v2/{synset}/{name}/models/model_normalized.obj"
        write(file, turned(BACKWARDS, shift=(0, 0.1, -0.05)))


def write_pix3d_shape(folder, parts=("obj", "mat")):
    folder.mkdir(parents=True)
    if "obj" in parts:
        write(folder / "model.obj", turned(BACKWARDS))
    if "mat" in parts:  # its axes are the mesh's x, -z and y
        grid = chair_grid(64)[::-1].transpose(0, 2, 1)
        scipy.io.savemat(folder / "voxel.mat", {"voxel": grid.astype(np.uint8)})


def write_pix3d_photo(root, picture, shape, angle=0.6, size=(200, 150), **changes):
    """Returns its item of `pix3d.json`."""
    turn = trimesh.transformations.euler_matrix(-0.3, angle, 0.1, "rxyz")[:3, :3]
    shift = np.array([0.1, -0.05, 1.8])

    def to_pixels(points):
        seen = points @ turn.T + shift
        return np.array(size) / 2 - 35 * size[0] / 32 * seen[:, :2] / seen[:, 2:]

    outline, mask = (
        silhouette(turned(BACKWARDS), to_pixels, size),
        f"mask/{picture.split('.')[0]}.png",
    )
    write(root / mask, outline)
    write(root / "img" / picture, photo(outline))
    return {
        "img": f"img/{picture}",
        "mask": mask,
        "category": picture.split("/")[0],
        "img_size": size,
        "model": f"model/{shape}/model.obj",
        "voxel": f"model/{shape}/voxel.mat",
        "rot_mat": turn.tolist(),
        "trans_mat": shift.tolist(),
        "focal_length": 35,
        "bbox": outline.getbbox(),
        **dict.fromkeys(["truncated", "occluded", "slightly_occluded"], False),
    } | changes


def write_json(path, content):
    return write(path, json.dumps(content))


CAD = turned(Z_UP, 1.3, (0.05, 0, -0.1))  # the poses are of the file's own coordinates


def objectnet3d_object(azimuth=40, size=(300, 200), **changes):
    """One item of `record.objects`, and its silhouette."""
    a, e, roll, distance, centre = np.radians(azimuth), 0.35, 0.2, 22, np.array(size) / 2 + (9, -5)
    place = distance * np.array([np.cos(e) * np.sin(a), -np.cos(e) * np.cos(a), np.sin(e)])
    turn = trimesh.transformations.euler_matrix(e - np.pi / 2, 0, -a, "rxyz")[:3, :3]

    def to_pixels(points):
        x, y, z = turn @ (points - place).T
        flat = 2000 * (x + 1j * y) / -z * np.exp(1j * roll)
        return np.column_stack([flat.real, -flat.imag]) + centre - 0.5

    outline, nothing = silhouette(CAD, to_pixels, size), np.zeros(0)
    viewpoint = {"azimuth": nothing, "azimuth_coarse": azimuth, "elevation": np.degrees(e)}
    viewpoint |= {"elevation_coarse": 0, "theta": np.degrees(roll), "distance": distance}
    viewpoint |= {"px": centre[0], "py": centre[1], "focal": 1, "viewport": 2000}
    box = np.add(outline.getbbox(), (1, 1, 0, 0))
    return {
        "class": "chair",
        "bbox": box,
        "cad_index": 1,
        "viewpoint": viewpoint,
    } | changes, outline


def write_objectnet3d_picture(root, name, objects, outline):
    write(root / f"Images/{name}.JPEG", photo(outline))
    array = np.array([tuple(each.values()) for each in objects], [(key, "O") for key in objects[0]])
    record = {"objects": array, "size": {"width": outline.width, "height": outline.height}}
    scipy.io.savemat(write(root / f"Annotations/{name}.mat", b""), {"record": record})
