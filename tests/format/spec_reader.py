"""A reader of repositories on disk, written from spec/ alone. It imports nothing from txstore."""

import json
import struct

import xxhash
import zstandard
from msgspec import msgpack

ENTRY, CHECKPOINT, SEGMENT, HINT, SNAPSHOT, WRITE_SET, NODES, VALUES, RESTAMPS, ROWS, DIRECTORY = range(1, 12)
INLINE, NATIVE, VIRTUAL = range(3)
STATE_FIELDS = (
    *("position", "checksum", "branches", "tags", "deleted_tags", "floor"),
    *("expired", "leases", "relocations", "reader_features", "writer_features"),
)


def unwrap(data, kind):
    """The record in an envelope, and the envelope's checksum."""
    magic, version, found_kind, length, checksum = struct.unpack_from("<4sBBIQ", data)
    assert (magic, version, found_kind) == (b"TXST", 1, kind)
    assert checksum == xxhash.xxh3_64_intdigest(data[:10] + data[18:])
    assert length == zstandard.frame_content_size(data[18:]) <= 2**27
    return msgpack.decode(zstandard.decompress(data[18:])), checksum


class Reader:
    """`fetch(url)` returns a source's bytes and its ETag."""

    def __init__(self, folder, fetch):
        self.folder, self.fetch = folder, fetch
        self.marker = json.loads((folder / "txstore.json").read_bytes())
        assert (self.marker["format"], self.marker["version"]) == ("txstore", 1)
        self.entries, self.states, self.commits = [], [], {}
        self.state = dict(zip(STATE_FIELDS, [-1, 0, {}, {}, [], 0, [], {}, [], [], []], strict=True))
        while (path := folder / f"log/{len(self.entries) // 5000}/{len(self.entries):012}").exists():
            entry, checksum = unwrap(path.read_bytes(), ENTRY)
            position, _, previous_checksum, _, action = entry
            assert (position, previous_checksum) == (len(self.entries), self.state["checksum"])
            self.state |= {"position": position, "checksum": checksum}
            self.apply(action, position)
            self.entries.append(entry)
            self.states.append(msgpack.decode(msgpack.encode(list(self.state.values()))))
        assert not self.state["reader_features"]

    def apply(self, action, position):
        state = self.state
        match action:
            case ["commit", _, _, branch, previous, parents, *_] if branch in state.get("protected", {}):
                assert parents[:1] in ([], [previous])
            case ["set-branch", branch, _, target, fast_forward] if branch in state.get("protected", {}):
                assert target and fast_forward
        match action:
            case ["commit", snapshot_id, birth, branch, *_]:
                state["branches"][branch] = self.commits[snapshot_id] = [snapshot_id, birth, position]
            case ["set-branch", name, _, None, _]:
                del state["branches"][name]
            case ["set-branch", name, _, target, _]:
                state["branches"][name] = target
            case ["create-tag", name, target]:
                state["tags"][name] = target
            case ["delete-tag", name, _]:
                del state["tags"][name]
                state["deleted_tags"].append(name)
            case ["collect", floor, ranges, lapsed]:
                gone = {each for start, stop in state["expired"] + ranges for each in range(start, stop)}
                starts, stops = (
                    [each + end for each in sorted(gone) if each + step not in gone] for step, end in [(-1, 0), (1, 1)]
                )
                state["floor"], state["expired"] = floor, [list(pair) for pair in zip(starts, stops, strict=True)]
                state["leases"] = {name: lease for name, lease in state["leases"].items() if name not in lapsed}
            case ["take-lease", name, hold, duration_ns, _]:
                state["leases"][name] = [hold, duration_ns, position]
            case ["release-lease", name]:
                state["leases"].pop(name, None)
            case ["relocate", *_]:
                state["relocations"].append(action)
            case ["require", of_readers, of_writers, *rest]:
                state["reader_features"] += of_readers
                state["writer_features"] += of_writers
                if rest and rest[0] is not None:
                    self.set_protection(position, *rest[0])
            case _:
                raise AssertionError(f"unknown action {action[0]}")

    def set_protection(self, position, branch, is_protected, checks):
        assert branch in self.state["branches"] and "protected-branches" in self.state["writer_features"]
        protected = self.state.setdefault("protected", {})
        protected.pop(branch, None)
        if is_protected:
            protected[branch] = None if checks is None else position

    def protections(self):
        """The checks of each protected branch."""
        positions = self.state.get("protected", {})
        return {name: {} if at is None else json.loads(self.entries[at][4][3][2]) for name, at in positions.items()}

    def live_snapshots(self):
        expired = self.state["expired"]
        return [
            name for name, (*_, at) in self.commits.items() if not any(start <= at < stop for start, stop in expired)
        ]

    def snapshot(self, snapshot_id):
        birth = self.commits[snapshot_id][1]
        return unwrap((self.folder / f"snapshots/{birth // 5000}/{birth}-{snapshot_id}").read_bytes(), SNAPSHOT)[0]

    def contents(self, snapshot_id):
        _, (nodes, values), _ = self.snapshot(snapshot_id)
        found = {key: self.read(value) for key, value in self.table(values, VALUES)}
        for path, (_, documents, index) in self.table(nodes, NODES):
            prefix = f"{path}/" if path else ""
            found |= {prefix + name: data for name, data in documents.items()}
            if index is not None:
                (_, spelling), runs, _ = index
                newest = {coords: value for run in reversed(runs) for coords, value in self.rows(run)}
                found |= {prefix + spell(spelling, at): self.read(value) for at, value in newest.items() if value}
        return found

    def page(self, link, kind):
        if isinstance(link, bytes):
            return unwrap(link, kind)[0]
        _, name, offset, length, expected = link
        record, checksum = unwrap((self.folder / name).read_bytes()[offset : offset + length], kind)
        assert checksum == expected
        return record

    def table(self, page, kind):
        height, keys, values, children = page
        if height == 0:
            yield from zip(keys, values, strict=True)
        for child in children:
            yield from self.table(self.page(child, kind), kind)

    def rows(self, run):
        for first, last, totals, height, link in run:
            if height:
                rows = list(self.rows(self.page(link, DIRECTORY)[0]))
            elif isinstance(link, list) and link[0] == 1:
                rows = list(zip(map(tuple, link[1]), link[2], strict=True))
            else:
                rows = list(decode_rows(*self.page(link, ROWS)))
            assert (rows[0][0], rows[-1][0], totals_of(rows)) == (tuple(first), tuple(last), totals)
            yield from rows

    def read(self, value):
        if value[0] == INLINE:
            return value[1]
        _, place, offset, length, *checksum = value
        whole = (self.folder / place).read_bytes() if value[0] == NATIVE else self.source(*place)
        data = whole[offset:] if length == -1 else whole[offset : offset + length]
        assert length in (-1, len(data)) and checksum in ([], [xxhash.xxh3_64_intdigest(data)])
        return data

    def source(self, url, stamp, relocations_seen, *_):
        for _, old, new, stamps, _ in self.state["relocations"][relocations_seen:]:
            old, new = old.removesuffix("/"), new.removesuffix("/")
            if url == old or url.startswith(f"{old}/"):
                url = new + url[len(old) :]
                restamp = dict(self.table(self.page(stamps, RESTAMPS), RESTAMPS)).get(url)
                if stamp and restamp is None:
                    stamp = [stamp[0], None, None]
                elif stamp and restamp[0] == stamp:
                    stamp = restamp[1]
        data, etag = self.fetch(url)
        assert stamp is None or (stamp[0] == len(data) and stamp[1] in (None, etag))
        return data


def spell(spelling, coords):
    parts = ["c"] * spelling.startswith("c") + [str(each) for each in coords]
    return spelling[-1].join(parts) or "0"


def totals_of(rows):
    lengths = [[len(v[1]) if kind == INLINE else v[3] for _, v in rows if v and v[0] == kind] for kind in range(3)]
    sizes = [sum(max(length, 0) for length in each) for each in lengths]
    return [sum(value is None for _, value in rows), *map(len, lengths), *sizes, lengths[VIRTUAL].count(-1)]


def decode_rows(count, widths, planes, inline, objects, sources):
    def signed(number):
        return -(number + 1) // 2 if number % 2 else number // 2

    starts = [count * sum(widths[:column]) for column in range(len(widths))]
    summed, offset, length = [0] * (len(widths) - 3), 0, 0
    for row in range(count):
        *steps, gap, length_plus_one, checksum = (
            int.from_bytes(planes[start + row : start + width * count : count], "little")
            for start, width in zip(starts, widths, strict=True)
        )
        summed = [total + signed(step) for total, step in zip(summed, steps, strict=True)]
        offset, length = offset + length + signed(gap), length_plus_one - 1
        *coords, place = summed
        if place <= 0:
            yield tuple(coords), None if place else [INLINE, inline[offset : offset + length]]
        elif place <= len(objects):
            yield tuple(coords), [NATIVE, objects[place - 1], offset, length, checksum]
        else:
            yield tuple(coords), [VIRTUAL, sources[place - 1 - len(objects)], offset, length]
