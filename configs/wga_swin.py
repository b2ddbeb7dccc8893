"""WGA-SWIN: a 32³ voxel grid from any number of views.

    python -m recon_jax.main --config=configs/wga_swin.py

takes about 5 minutes on 2 CPU cores, and scores an IoU of about 0.43 from one view where the mean
shape scores 0.17. docs/configuration.md explains the settings, and docs/results.md the scores.
"""

from ml_collections import ConfigDict

PRESETS = ("default", "small", "shapenet", "shapenet_plus", "pix3d")


def get_config(preset: str = "default") -> ConfigDict:
    config = _laptop(preset) if preset in ("default", "small") else _paper(preset)
    return ConfigDict({"method": "wga_swin", "seed": 0, **config}).lock()


_DATA = dict(labelled_fraction=1.0, label_seed=0, fewer_views=0.0, augmentation="strong")
_DATA |= dict(clutter=0.0, backgrounds="", category="")
_PAPER_MODEL = dict(
    width=512,
    heads=16,
    window=7,
    pairs=3,
    groups=49,
    grouping="cells",
    token_dropout=0.0,
    merger_heads=8,
    merger_neighbours=15,
    linear_std=0.01,
    cross_entropy_weight=0.0,
    threshold=0.5,
    precision="auto",
    rematerialise=None,
)


def _laptop(preset: str) -> dict:
    config: dict = dict(
        data=dict(_DATA, views=4, fewer_views=0.4, validation_pictures=1024, cached_pictures=8000),
        pictures=dict(size=112, framing="object", crop_jitter=False),
        encoder=dict(name="dinov2_small", weights="facebook/dinov2-small", frozen=True),
        model=dict(
            _PAPER_MODEL,
            width=128,
            heads=4,
            window=2,
            pairs=1,
            groups=4,
            token_dropout=0.1,
            merger_heads=4,
            merger_neighbours=4,
            linear_std=None,
            cross_entropy_weight=1.0,
            threshold=0.2,
            rematerialise=False,
        ),
        decoder=dict(widths=(128, 32, 8, 2), heads=(4, 2, 2, 1), depths=(1, 2, 1, 0), expansion=2),
        train=_recipe(3000, "adamw", 7e-4, checkpoints=6),
    )
    if preset == "small":
        config["data"] |= dict(clutter=0.5)
    else:
        config["data"] |= dict(views=3, augmentation="background", validation_pictures=512)
        config["data"] |= dict(procedural_objects=800, procedural_views=24)
        config["pictures"] |= dict(size=64)
        config["encoder"] = dict(name="swin_nano", weights="", frozen=False)
        config["model"] |= dict(token_dropout=0.0, threshold=0.3)
        config["decoder"] |= dict(widths=(64, 16, 4, 1), heads=(2, 1, 1, 1), depths=(1, 1, 1, 0))
        config["train"] = _recipe(850, "muon", 2e-3, checkpoints=3)
    return config


def _recipe(steps: int | None, optimiser: str, learning_rate: float, checkpoints: int) -> dict:
    return dict(
        steps=steps,
        batch_size=16,
        accumulation=1,
        optimiser=optimiser,
        learning_rate=learning_rate,
        final_learning_rate=learning_rate / 100,
        weight_decay=0.01,
        checkpoints=checkpoints,
    )


def _paper(preset: str) -> dict:
    photos, plus = preset == "pix3d", preset == "shapenet_plus"
    return dict(
        data=dict(
            _DATA,
            views=1 if photos else 8 if plus else 3,
            augmentation="strong" if photos else "background",
            validation_pictures=4096,
            cached_pictures=100_000,
        ),
        pictures=dict(size=224, framing="object" if photos else "centre", crop_jitter=photos),
        encoder=dict(
            name="swin_base_6", weights="microsoft/swin-base-patch4-window7-224", frozen=False
        ),
        model=dict(_PAPER_MODEL, threshold=0.4 if plus else 0.5),
        decoder=dict(
            widths=(768, 96, 12, 3), heads=(12, 12, 12, 3), depths=(2, 2, 2, 2), expansion=4
        ),
        train=_recipe(None, "adamw", 1e-4, checkpoints=150)
        | dict(epochs=150, drop_epochs=(70, 100)),
    )
