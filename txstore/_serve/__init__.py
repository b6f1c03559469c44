"""The ASGI app: snapshots as plain Zarr over HTTP, and a web page. It needs the extra `serve`."""
