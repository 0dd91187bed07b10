"""Diffusion Policy and UMI replay buffers: zarr v2 or v3, as a folder or a zip."""
