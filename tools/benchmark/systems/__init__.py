"""The contenders, behind the same few calls. A process imports only the one that it measures."""

import pkgutil

import zarr

_FUSED_PIPELINE = {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}
_CLASSES = {
    "txstore": "txstore:Txstore",
    "icechunk": "icechunk:Icechunk",
    "zarr": "plain:PlainZarr",
    "memory": "plain:Memory",
    "disk": "plain:PlainZarr",
}


def load_system(name):
    """The class for a name such as "icechunk-split", with zarr configured and its own first-use costs paid."""
    family, _, variant = name.partition("-")
    if variant == "fused":
        zarr.config.set(_FUSED_PIPELINE)
    warm_up = zarr.create_array({}, shape=(2,), chunks=(1,), dtype="u1")
    warm_up[:] = warm_up[:] + 1
    return pkgutil.resolve_name(f"{__name__}.{_CLASSES[family]}")
