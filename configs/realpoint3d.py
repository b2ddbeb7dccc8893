"""RealPoint3D: a point cloud from one cluttered picture, guided by the shape that it retrieves.

    python -m recon_jax.main --config=configs/realpoint3d.py

takes about 3 minutes on 2 CPU cores. On cluttered pictures it scores a Chamfer of about 7, where
the retrieved shape scores 9. docs/configuration.md explains the settings, and docs/results.md the
scores.
"""

from ml_collections import ConfigDict

PRESETS = ("default", "small", "shapenet")


def get_config(preset: str = "default") -> ConfigDict:
    config = _paper()
    if preset != "shapenet":
        _shrink(config)
        (_use_frozen_encoder if preset == "small" else _use_no_download)(config)
    return ConfigDict({"method": "realpoint3d", "seed": 0, **config}).lock()


def _paper() -> dict:
    return dict(
        data=dict(
            labelled_fraction=1.0,
            label_seed=0,
            category="",
            truth_points=1024,
            augmentation="background",
            clutter=1.0,
            backgrounds="",
            validation_pictures=4096,
            cached_pictures=100_000,
        ),
        pictures=dict(size=128, framing="centre", crop_jitter=False),
        encoder=dict(name="own", weights="", frozen=False),
        retrieval=dict(
            encoder=dict(name="vgg16", weights="timm/vgg16.tv_in1k"),
            size=224,
            pooling="flatten",
            views=8,
            match="mean",
        ),
        branch=dict(
            points=1024,
            centres=(512, 128),
            radii=(0.2, 0.4),
            neighbours=64,
            grouping="single",
            width=64,
            jitter=0.01,
        ),
        model=dict(
            variant="full",
            points=1024,
            token_width=64,
            token_dropout=0.0,
            channels=32,
            fusion_width=2048,
            fused_channels=8,
            skip="add",
            generator_widths=(128, 256, 512),
            psgn_width=32,
            reverse_weight=1.0,
            penalty=1.0,
            precision="auto",
            rematerialise=None,
        ),
        train=dict(
            steps=None,
            epochs=500,
            batch_size=32,
            accumulation=1,
            optimiser="adamw",
            learning_rate=1e-3,
            final_learning_rate=1e-5,
            decay_examples=200_000,
            weight_decay=0.0,
            checkpoints=100,
        ),
    )


def _shrink(config: dict) -> None:
    config["data"] |= dict(clutter=0.5, validation_pictures=512, cached_pictures=8000)
    config["pictures"] |= dict(framing="object")
    config["branch"] |= dict(points=256, centres=(64, 16), neighbours=16, width=16)
    config["model"] |= dict(points=2048, fusion_width=512, penalty=0.0)
    config["train"] |= dict(steps=3000, decay_examples=None, weight_decay=0.01, checkpoints=8)


def _use_frozen_encoder(config: dict) -> None:
    config["data"] |= dict(augmentation="strong")
    config["pictures"] |= dict(size=112)
    config["encoder"] = dict(name="dinov2_small", weights="facebook/dinov2-small", frozen=True)
    config["retrieval"] |= dict(encoder=dict(name="shared", weights=""), size=112)
    config["model"] |= dict(token_dropout=0.1, fused_channels=32, channels=64)
    config["model"] |= dict(generator_widths=(128,), psgn_width=8)


def _use_no_download(config: dict) -> None:
    config["data"] |= dict(procedural_objects=800, procedural_views=6, validation_pictures=160)
    config["pictures"] |= dict(size=64)
    config["retrieval"] |= dict(encoder=dict(name="gradients", weights=""), size=64)
    config["retrieval"] |= dict(views=6, match="best")
    config["model"] |= dict(generator_widths=(64, 64), psgn_width=8)
    config["train"] |= dict(batch_size=16, checkpoints=4)
