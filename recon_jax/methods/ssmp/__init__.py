"""SSMP: semi-supervised point clouds that deform a fused shape prior. See docs/ssmp.md."""
