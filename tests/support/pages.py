"""Reading the web page over HTTP, and small data for it to show."""

import base64
import html
import io
import json
import re
import urllib.error
import urllib.request
from typing import NamedTuple

import numpy as np
import zarr
from PIL import Image

TOP, UNREAD, INFINITE, MISSING = 252, 253, 254, 255
"""The shade of the high end of a scale, and those that are no number."""
DAYS = {"units": "days since 2020-01-01"}


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


class Reply(NamedTuple):
    status: int
    html: str
    headers: dict

    @property
    def text(self):
        return words(self.html)

    @property
    def pictures(self):
        """The shade of each pixel, or its red, green, blue and alpha."""
        found = re.findall(r'<image href="data:image/png;base64,([^"]*)"', self.html)
        return [np.array(Image.open(io.BytesIO(base64.b64decode(data)))).tolist() for data in found]

    @property
    def captions(self):
        return [*map(words, re.findall("<figcaption>(.*?)</figcaption>", self.html))]

    @property
    def heights(self):
        """Of each figure, against its width."""
        return [float(height) / 1000 for height in re.findall(r'viewBox="0 0 1000 ([0-9.]+)"', self.html)]

    @property
    def snippets(self):
        found = re.findall(r"<h3>(\w+) .*?<pre>(.*?)</pre>", self.html, re.DOTALL)
        return {tool: html.unescape(code) for tool, code in found}

    @property
    def json(self):
        return json.loads(self.html)

    def link(self, text):
        return html.unescape(re.search(rf'href="([^"]*)"[^<]*{text}', self.html)[1])

    def has_link(self, text):
        return bool(re.search(rf'href="[^"]*"[^<]*{text}', self.html))

    def field(self, name):
        return html.unescape(re.search(rf'name="{name}"[^>]*?value="([^"]*)"', self.html)[1])

    def element(self, identifier):
        return words(re.search(rf'<(\w+)[^>]* id="{identifier}"[^>]*>(.*?)</\1>', self.html, re.DOTALL)[2])


def fetch(url, headers=None):
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, headers=headers or {}))
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return Reply(reply.status, reply.read().decode(), reply.headers)


def put(store, name, values, dimensions=None, attributes=None, **options):
    options |= {"dimension_names": dimensions, "attributes": attributes, "overwrite": True}
    zarr.create_array(store, name=name, data=np.asarray(values), **options)


def commit(repo, branch="main", message="Change"):
    return repo.transaction(branch, message=message)


def weather(store, values, days=(0, 1), lat=(-10, 10), units="K", **options):
    put(store, "time", days, ["time"], DAYS)
    put(store, "lat", lat, ["lat"], {"units": "degrees_north"})
    put(store, "t", np.array(values, float), ["time", "lat", "lon"], {"units": units}, **options)


def ome_image(store, path, levels, axes, zarr_format=3, scale=None, attributes=None, **options):
    """Writes OME-Zarr 0.5, or in Zarr v2 0.4. Each of `levels` is an array's values, or just its shape."""
    scale = scale or [1] * len(axes)
    datasets = [
        {"path": str(number), "coordinateTransformations": [{"type": "scale", "scale": scale}]}
        for number in range(len(levels))
    ]
    kinds = {"c": "channel", "t": "time"}
    image = {"axes": [{"name": name, "type": kinds.get(name, "space")} for name in axes], "datasets": datasets}
    described = {"multiscales": [image | {"version": "0.4"}], **(attributes or {})}
    if zarr_format == 3:
        described = {"ome": {"version": "0.5", "multiscales": [image], **(attributes or {})}}
    group = zarr.create_group(store, path=path, zarr_format=zarr_format, attributes=described)
    for number, level in enumerate(levels):
        given = {"shape": level, "dtype": "u2"} if isinstance(level, tuple) else {"data": level}
        group.create_array(str(number), fill_value=0, **given, **options)
    return group
