import gzip
import json

import numpy as np
import pytest
import zarr
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.import_sources import (
    VALUES,
    folder_contents,
    inline,
    new_session,
    refused,
    row_references,
    save_json,
    values,
    zarray,
)
from txstore import import_kerchunk
from txstore._formats.kerchunk import json_stream
from txstore._model import limits
from txstore._runtime import no_progress
from txstore._storage.input_files import locate


def zstd(data):
    return zstandard.ZstdCompressor(write_content_size=False).compress(data)


SAVED_AS = {
    "plain": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-be"),
    "CRLF": lambda text: ("\n" + text).replace("\n", "\r\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zstd in two frames": lambda text: zstd(text[:99].encode()) + zstd(text[99:].encode()),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("versioned", [False, True])
def test_json_gives_the_same_result_however_it_was_saved(tmp_path, session, monkeypatch, saved_as, versioned):
    monkeypatch.setattr(json_stream, "PIECE_BYTES", 101)
    references = row_references(tmp_path) | {".zattrs": {"valid": float("nan"), "place": 'Zürich, "}'}}
    text = json.dumps({"refs": references, "version": 1} if versioned else references, indent=1, ensure_ascii=False)
    (tmp_path / "refs").write_bytes(SAVED_AS[saved_as](text))
    import_kerchunk(tmp_path / "refs", session.store)
    np.testing.assert_array_equal(values(session), VALUES)
    attributes = zarr.open_group(session.store).attrs
    assert np.isnan(attributes["valid"]) and attributes["place"] == 'Zürich, "}'


awkward_text = st.text('\\",{}[]:aé', max_size=6) | st.just("refs")
json_values = st.recursive(
    awkward_text | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward_text, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=60)
@given(st.dictionaries(awkward_text, json_values, max_size=6), st.integers(4, 40))
def test_the_pieces_of_any_document_add_up_to_it(tmp_path_factory, entries, piece_bytes):
    others = {key: value for key, value in entries.items() if key != "refs"}
    document = {"before": entries, "refs": entries, **others}
    merged = {"refs": {}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "PIECE_BYTES", piece_bytes)
        for piece in json_stream.pieces(locate(save_json(tmp_path_factory.getbasetemp(), document), None), no_progress):
            merged |= piece | {"refs": merged["refs"] | piece.get("refs", {})}
    assert merged == document


def test_every_form_of_entry_keeps_its_bytes(tmp_path, session):
    (tmp_path / "whole").write_bytes(b"ab")
    references = {
        "a/.zarray": inline(json.dumps(zarray(shape=[12], chunks=[2], dtype=">u1", fill_value=9)).encode()),
        "a/0": "\0$",
        "a/1": "é",
        "a/2": inline(b"\xff\0"),
        "a/3": [str(tmp_path / "whole")],
        "a/4": [str(tmp_path / "whole"), 0, 0],
        "a/5": [None, 0, 2],
        ".zmetadata": "stale",
    }
    import_kerchunk(save_json(tmp_path, references), session.store, templates={"target": "whole"})
    assert values(session).tobytes() == b"\0$\xc3\xa9\xff\0ab\t\tab"


@pytest.mark.parametrize("format", [2, 3])
def test_a_root_array_with_referenced_metadata_is_imported(tmp_path, session, format):
    encoding = {"name": "v2", "separator": "/"} if format == 2 else {"name": "default", "separator": "."}
    zarr.create_array(tmp_path / "z", data=VALUES, chunks=(2, 2), zarr_format=format, chunk_key_encoding=encoding)
    import_kerchunk(save_json(tmp_path, {key: [f"z/{key}"] for key in folder_contents(tmp_path / "z")}), session.store)
    np.testing.assert_array_equal(values(session, ""), VALUES)


def test_gen_expands_and_overrides_the_listed_references(tmp_path, session):
    references = row_references(tmp_path, "{{folder}}/data.bin") | {"a/1.0": inline(bytes(16))}
    del references["a/2.0"], references["a/3.0"], references["a/4.0"]
    rule = {"key": "a/{{i + j}}.0", "url": "{{file(name='data')}}", "offset": "{{(i + j) * 16}}", "length": 16}
    document = {
        "version": 1,
        "templates": {"folder": "/elsewhere", "file": "{{folder}}/{{name}}.bin"},
        "gen": [rule | {"dimensions": {"i": {"start": 1, "stop": 5, "step": 2}, "j": [0, 1]}}],
        "refs": references,
    }
    report = import_kerchunk(document, session.store, templates={"folder": str(tmp_path)})
    np.testing.assert_array_equal(values(session), VALUES)
    assert report.chunks_found == 6


@pytest.mark.parametrize(
    "expression",
    ["'%03d' % 7", "'%03d'|format(3 + 4)", "'{:03d}'.format(7)", "'00' + 7|string", "'%s%d' % ('00', 15 // 2)"],
)
def test_templates_can_format_numbers(tmp_path, session, expression):
    import_kerchunk(save_json(tmp_path, row_references(tmp_path, "{{ " + expression + " }}", "007")), session.store)
    np.testing.assert_array_equal(values(session), VALUES)


@pytest.mark.parametrize(
    "url",
    [
        "{{ ''.__class__.__mro__ }}",
        "{{ open('data.bin') }}",
        "{{ '{0.__class__}'.format(1) }}",
        "{{ [n for n in 'ab'] }}",
        "{{ 9 ** 9 ** 9 }}",
        "{{ 'a' * 9999999999 }}",
        "{{ '%9999999999d' % 1 }}",
        "{{ loop }}",
        "{% for n in range(9) %}a{% endfor %}",
    ],
)
def test_a_template_can_neither_run_code_nor_run_away(tmp_path, session, url):
    document = {"version": 1, "templates": {"loop": "{{loop}}{{loop}}"}, "refs": row_references(tmp_path, url)}
    refused(session, "Cannot read the template", import_kerchunk, document)


@pytest.mark.parametrize(
    ("path", "rewrite", "url"),
    [
        ("s3://old/x/f", {"s3://old/": "s3://a/", "s3://old/x/": "s3://b/"}, "s3://b/f"),
        ("/data/f", {"file:///data/": "s3://b/"}, "s3://b/f"),
        ("file:///data/f", {"/data/": "s3://b"}, "s3://b/f"),
        ("bucket/f", {"bucket/": "s3://bucket/"}, "s3://bucket/f"),
        ("simplecache::gcs://b/a b#?%20", None, "gs://b/a b#?%20"),
    ],
)
def test_paths_are_rewritten_and_otherwise_literal(tmp_path, session, path, rewrite, url):
    import_kerchunk(row_references(tmp_path, path), session.store, rewrite=rewrite)
    assert set(session.references("a").read_all()["path"].to_pylist()) == {url}


def test_many_folders_are_reported_as_few_prefixes(tmp_path, session):
    references = {f"a/{day}": [f"s3://b/era/{day % 2}/{day}/f.nc", 0, 4] for day in range(40)}
    references |= {"a/.zarray": zarray(shape=[41], chunks=[1]), "a/40": ["s3://c/f.nc", 0, 4]}
    assert import_kerchunk(references, session.store).prefixes == ("s3://b/era/0/", "s3://b/era/1/", "s3://c/")


@pytest.mark.parametrize(
    ("entries", "named"),
    [
        ({"a/6.0": "x"}, "6.0 of the array 'a' is outside"),
        ({"a/0.0.0": "x"}, "does not fit the array 'a'"),
        ({"a/0/0": "x", "a/0.0": "y"}, "more than once"),
        ({"b/0.0": "x"}, "b/0.0.*zarray"),
        ({"a/0.0": ["f", -1, 2]}, "'a/0.0'.*-1"),
        ({"a/0.0": ["f", 1]}, "'a/0.0'"),
        ({"a/0.0": "base64:!"}, "'a/0.0'"),
        ({"a/0.0": ["zip://f::s3://b/z.zip"]}, "archive"),
        ({"../x": "x"}, "plain relative path"),
        ({"a/b/.zgroup": {"zarr_format": 2}}, "inside the array"),
        ({"a/.zarray": zarray(shape=[10**9, 10**9])}, "limit"),
        ({"a/" * 200 + "x": "x"}, "limit"),
        ({".zattrs": '{"a":' * 200 + "1" + "}" * 200}, "limit"),
        ({"version": 2}, "version 2"),
    ],
)
def test_a_faulty_set_is_refused_by_name(tmp_path, session, entries, named):
    refused(session, named, import_kerchunk, save_json(tmp_path, row_references(tmp_path) | entries))


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"", "empty"),
        (b"[{}]", "list"),
        (b'{"name": "x"}', "no Zarr metadata"),
        (b'{"a": "b",\n}', "line"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\x89HDF\r\n", "scan it"),
        (gzip.compress(b'{"a": "b"}', mtime=0)[:-6], "ended"),
        (zstd(b'{"a": "b"}')[:-2], "cut short"),
        (b'{"a":' + b"[" * 500, "nested"),
        (b'{"version":1,"gen":[{"dimensions":{"i":{"stop":100000},"j":{"stop":100000}}}]}', "limit"),
        (b'{"version":1,"gen":[{"dimensions":{"i":{"stop":99999999999999999999999}}}]}', "limit"),
    ],
)
def test_a_file_that_is_no_set_is_refused_by_name(tmp_path, session, data, named):
    (tmp_path / "refs.json").write_bytes(data)
    refused(session, f"refs.json.*{named}", import_kerchunk, tmp_path / "refs.json")


@pytest.mark.parametrize("compress", [gzip.compress, zstd])
def test_a_file_that_expands_without_reason_is_refused(tmp_path, session, monkeypatch, compress):
    monkeypatch.setattr(limits, "JSON_BYTES_AT_ANY_RATIO", 1000)
    (tmp_path / "refs").write_bytes(compress(b"{" + b" " * 2_000_000 + b"}"))
    refused(session, "expands past the limit", import_kerchunk, tmp_path / "refs")


def test_an_import_touches_no_source_that_is_not_allowed(tmp_path):
    session = new_session(tmp_path, allow_virtual=None)
    assert import_kerchunk(row_references(tmp_path, "/no/such/file"), session.store).prefixes == ("file:///no/such/",)
    (tmp_path / "attributes").write_text("{}")
    refused(session, "allow", import_kerchunk, {"g/.zattrs": [str(tmp_path / "attributes")]})
