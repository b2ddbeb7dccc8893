"""RealPoint3D: a point cloud from a cluttered picture and the shape that it retrieves."""
