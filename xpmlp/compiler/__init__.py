"""From a function over arrays to a plan of fused work. It knows no device and no network."""
