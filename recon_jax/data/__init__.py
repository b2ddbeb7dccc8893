"""Input over prepared datasets, and augmentation on the device."""
