import zarr


def zarrs_own_pipeline():
    """Arrays that are opened in this block ask the store for one chunk at a time."""
    return zarr.config.set({"codec_pipeline.path": "zarr.core.codec_pipeline.BatchedCodecPipeline"})
