"""WGA-SWIN: a voxel grid from any number of views."""
