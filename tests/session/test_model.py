"""Several sessions and branches against a model of plain dicts, which predicts every conflict and every snapshot.

Writes go through the async store, of the session itself, of a copy or of a fork. Its quick path gives up at random.
"""

import itertools
import json
import pickle
import random
from dataclasses import dataclass, field

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from zarr.core.buffer.cpu import Buffer
from zarr.core.sync import sync

import txstore
from tests.support.keys import GROUP, array, contents, noise, put
from txstore._commit import rules
from txstore._draft.draft import Draft
from txstore._runtime import about_to_block
from txstore._session import writer as session_writer
from txstore._storage.memory import MemoryStorage
from txstore._tree.tree import Tree

# In the model, a tree maps each path to a dict of facts: "id", "size", ("attribute", name) and ("chunk", number).
paths = st.sampled_from(["a", "b"])
branches = st.sampled_from(["main", "side"])
slots = st.integers(0, 2)
values = st.sampled_from([b"one", b"two", noise(0), noise(1), None])
numbers = st.sampled_from([1, 2, None])
routes = st.sampled_from(["session", "session", "copy", "fork"])


class SharedMemory(MemoryStorage):
    process_local = False  # so that copies may write


@pytest.fixture(autouse=True)
def meddling(monkeypatch):
    """Makes looking for a key's home seem slow at random, and counts the chunks that are set."""
    chunk_home, set_chunks = Tree.chunk_home, Draft.set_chunks

    def sometimes_slow(tree, key):
        if Meddling.chance.random() < 0.3:
            about_to_block()
        return chunk_home(tree, key)

    def counted(*arguments):
        Meddling.chunks_set += 1
        set_chunks(*arguments)

    monkeypatch.setattr(Tree, "chunk_home", sometimes_slow)
    monkeypatch.setattr(Draft, "set_chunks", counted)


class Meddling:
    chance = random.Random(0)
    chunks_set = 0


def write(store, values):
    for key, value in values.items():
        before = Meddling.chunks_set
        sync(store.delete(key) if value is None else store.set(key, Buffer.from_bytes(value)))
        assert Meddling.chunks_set - before <= 1, "a change was repeated"
        found = sync(store.get(key))
        assert value == (found if found is None else found.to_bytes())


class Clash(Exception):
    pass


def differing(old, new):
    return {fact for fact in old.keys() | new.keys() if old.get(fact) != new.get(fact)}


def writes_between(old, new):
    writes = {path: differing(old.get(path, {}), new.get(path, {})) for path in old | new}
    return {path: facts for path, facts in writes.items() if facts}


def taking(node, facts, source):
    return {
        fact: value for fact, value in (node | {fact: source.get(fact) for fact in facts}).items() if value is not None
    }


def check_edits(base, one, one_facts, other_facts):
    shrank = "size" in one_facts and one["size"] < base["size"]
    if one_facts & other_facts or (shrank and any(f[0] == "chunk" and f[1] >= one["size"] for f in other_facts)):
        raise Clash


def check_resizes(base, one, other):
    """Where the sides would otherwise seem to agree."""
    written = {fact for fact in differing(base, other) if fact[0] == "chunk"}
    if one["size"] == other["size"] > base["size"]:
        if any(fact[1] >= base["size"] for fact in written - differing(base, one)):
            raise Clash
    elif one["size"] < base["size"] == other["size"] and any(fact[1] >= one["size"] for fact in written):
        raise Clash


def merge_trees(base, ours, theirs):
    for path, node in base.items():
        places = [
            {at for at in side if side[at]["id"] == node["id"] != base.get(at, {}).get("id")} for side in (ours, theirs)
        ]
        if places[0] != places[1] and all(side.get(path, {}).get("id") != node["id"] for side in (ours, theirs)):
            raise Clash
    merged = {path: merge_nodes(base.get(path, {}), ours.get(path, {}), theirs.get(path, {})) for path in ours | theirs}
    return {path: node for path, node in merged.items() if node}


def merge_nodes(base, ours, theirs):
    if differing(ours, theirs) <= {"id"} or differing(base, theirs) <= {"id"}:
        return ours
    if differing(base, ours) <= {"id"}:
        return theirs | {"id": ours["id"]} if base and theirs.get("id") == base["id"] else theirs
    if not base.get("id") == ours.get("id") == theirs.get("id"):
        raise Clash
    our_facts, their_facts = (differing(base, side) & differing(ours, theirs) for side in (ours, theirs))
    check_resizes(base, ours, theirs)
    check_resizes(base, theirs, ours)
    check_edits(base, ours, our_facts, their_facts)
    check_edits(base, theirs, their_facts, our_facts)
    return taking(ours, their_facts, theirs)


@dataclass
class Snapshot:
    tree: dict
    parents: tuple = ()
    writes: dict = field(default_factory=dict)
    """For each path that changed, the facts written. "id" is among them if the node came, went or was replaced."""
    squashed: tuple = ()
    picked: tuple = ()


def document(node):
    attributes = {fact[1]: value for fact, value in node.items() if fact[0] == "attribute"}
    return array([node["size"]], attributes=attributes)


def as_keys(tree):
    keys = {"zarr.json": GROUP}
    for path, node in tree.items():
        keys[f"{path}/zarr.json"] = document(node)
        keys |= {f"{path}/c/{fact[1]}": value for fact, value in node.items() if fact[0] == "chunk"}
    return keys


def assert_holds(session, tree):
    found, expected = (
        {key: json.loads(value) if key.endswith(".json") else value for key, value in keys.items()}
        for keys in (contents(session), as_keys(tree))
    )
    assert found == expected


def places(session, path):
    rows = session.references(path).read_all().to_pylist()
    return {row["key"]: (row["path"], row["offset"]) for row in rows}


class Writer:
    def __init__(self, session, tree):
        self.session, self.tree, self.written = session, dict(tree), {}

    def edit(self, path, facts, route="session"):
        """`route` may also be a store."""
        self.tree[path] = taking(self.tree[path], facts, facts)
        chunks = {fact for fact in facts if fact[0] == "chunk"}
        self.written.setdefault(path, set()).update(chunks)
        values = {f"{path}/c/{fact[1]}": facts[fact] for fact in chunks}
        if facts.keys() - chunks:
            values[f"{path}/zarr.json"] = self.spelled(f"{path}/zarr.json", document(self.tree[path]))
        if route == "fork":
            fork = pickle.loads(pickle.dumps(self.session.fork()))
            write(fork.store, values)
            self.session.merge(pickle.loads(pickle.dumps(fork)))
        elif route == "copy":
            write(pickle.loads(pickle.dumps(self.session.store)), values)
        else:
            write(self.session.store if route == "session" else route, values)

    def spelled(self, key, new):
        """As the base has it, if that says the same. Another spelling counts as an edit, which the model cannot see."""
        old = self.session.repository.readonly_session(rev=self.session.snapshot_id).store.get_sync(key)
        return old.to_bytes() if old and json.loads(old.to_bytes()) == json.loads(new) else new

    def use_old_store(self, store, old_tree, number):
        """Write as an array would that was opened before the last commit."""
        for path, old in old_tree.items():
            new = self.tree.get(path, {})
            chunk = ("chunk", number % old["size"])
            if new and (old["size"] == new["size"] or chunk[1] < min(old["size"], new["size"])):
                self.edit(path, {chunk: b"stale"}, store)
            else:
                with pytest.raises(txstore.ConflictError):
                    write(store, {f"{path}/c/{chunk[1]}": b"stale"})
            if new and json.loads(document(old)) == json.loads(document(new)):
                self.edit(path, {("attribute", "x"): 1}, store)
            else:
                with pytest.raises(txstore.ConflictError):
                    write(store, {f"{path}/zarr.json": document(old)})

    def replace(self, path, node):
        self.tree = {name: each for name, each in (self.tree | {path: node}).items() if each}
        self.written.setdefault(path, set()).add("id")

    def writes(self, base):
        changed = {
            path: facts | differing(base.get(path, {}), self.tree.get(path, {})) for path, facts in self.written.items()
        }
        return {path: facts for path, facts in changed.items() if facts and (path in base or path in self.tree)}


class Versioning(RuleBasedStateMachine):
    @initialize()
    def begin(self):
        Meddling.chance.seed(0)
        self.url = SharedMemory("memory://")
        self.repo = txstore.Repository.create(self.url)
        tree = {"a": {"id": object(), "size": 3, ("chunk", 2): b"first"}}
        first = put(self.repo.writable_session(), as_keys(tree)).commit("Start")
        self.repo.create_branch("side")
        self.snapshots, self.tips = {first: Snapshot(tree)}, {"main": first, "side": first}
        self.writers = [Writer(self.repo.writable_session(branch), tree) for branch in ("main", "main", "side")]

    @rule(slot=slots, branch=branches)
    def reopen(self, slot, branch):
        self.repo = txstore.Repository.open(self.url)
        self.writers[slot] = Writer(self.repo.writable_session(branch), self.snapshots[self.tips[branch]].tree)

    @rule(slot=slots, number=st.integers(0, 3), value=values, route=routes, commit=st.booleans())
    def write(self, slot, number, value, route, commit):
        writer = self.writers[slot]
        for path in sorted(writer.tree)[:1]:
            writer.edit(path, {("chunk", number % writer.tree[path]["size"]): value}, route)
        if commit:
            self.commit(slot)

    @rule(
        slot=slots,
        path=paths,
        name=st.sampled_from("xy"),
        value=st.sampled_from([1, 2, None]),
        route=routes,
        commit=st.booleans(),
    )
    def set_attribute(self, slot, path, name, value, route, commit):
        if path in self.writers[slot].tree:
            self.writers[slot].edit(path, {("attribute", name): value}, route)
        if commit:
            self.commit(slot)

    @rule(slot=slots, path=paths, size=st.integers(1, 4), route=routes, commit=st.booleans())
    def resize(self, slot, path, size, route, commit):
        if node := self.writers[slot].tree.get(path):
            lost = {fact: None for fact in node if fact[0] == "chunk" and fact[1] >= size}
            self.writers[slot].edit(path, {"size": size, **lost}, route)
        if commit:
            self.commit(slot)

    @rule(slot=slots, path=paths, action=st.sampled_from(["create", "create", "delete", "move"]))
    def restructure(self, slot, path, action):
        writer, other = self.writers[slot], "b" if path == "a" else "a"
        if action != "move":
            writer.session.store.delete_dir_sync(path)
            writer.replace(path, {"id": object(), "size": 2} if action == "create" else None)
            put(writer.session, {f"{path}/zarr.json": document(writer.tree[path])} if action == "create" else {})
        elif path in writer.tree and other not in writer.tree:
            writer.session.move(path, other)
            writer.replace(other, writer.tree[path])
            writer.replace(path, None)

    @rule(slot=slots, stale_chunk=st.none() | st.integers(0, 3))
    def commit(self, slot, stale_chunk=None):
        writer = self.writers[slot]
        session, branch = writer.session, writer.session.branch
        assert_holds(session, writer.tree)
        writes = writer.writes(self.snapshots[session.snapshot_id].tree)
        try:
            expected = Snapshot(self.rebased(writer, writes), (self.tips[branch],), writes)
        except Clash:
            with pytest.raises(txstore.ConflictError):
                session.commit("Write", allow_empty=True)
            assert_holds(session, writer.tree)
            self.reopen(slot, branch)
        else:
            old_store = session.store
            self.record(branch, session.commit("Write", allow_empty=True), expected)
            self.writers[slot] = Writer(session, expected.tree)
            if stale_chunk is not None:
                self.writers[slot].use_old_store(old_store, writer.tree, stale_chunk)

    def steps_since(self, base, tip):
        """Yields the tree before each commit since a session's base, and that commit.

        If the base is behind the tip only by way of a merge, all that differs between them counts as one commit.
        """
        line = [tip]
        while line[-1] != base and self.snapshots[line[-1]].parents:
            line.append(self.snapshots[line[-1]].parents[0])
        if line[-1] == base:
            yield from ((self.snapshots[old].tree, self.snapshots[new]) for new, old in itertools.pairwise(line))
        elif base in self.ancestors(tip):
            before = self.snapshots[base].tree
            after = merge_trees(before, before, self.snapshots[tip].tree)
            yield before, Snapshot(after, (base,), writes_between(before, after))
        else:
            raise Clash

    def rebased(self, writer, writes):
        base, tip = writer.session.snapshot_id, self.tips[writer.session.branch]
        tree = dict(self.snapshots[tip].tree)
        for before, theirs in self.steps_since(base, tip):
            for path in writes.keys() & theirs.writes.keys():
                if "id" in writes[path] | theirs.writes[path]:
                    raise Clash
                check_edits(self.snapshots[base].tree.get(path), writer.tree[path], writes[path], theirs.writes[path])
                check_edits(before[path], theirs.tree[path], theirs.writes[path], writes[path])
        for path, facts in writes.items():
            tree[path] = writer.tree.get(path) if "id" in facts else taking(tree[path], facts, writer.tree[path])
        return {path: node for path, node in tree.items() if node}

    @rule(slot=slots, path=paths, age=st.integers(0, 5), commit=st.booleans())
    def restore(self, slot, path, age, commit):
        writer, chosen = self.writers[slot], list(self.snapshots)[-1 - age % len(self.snapshots)]
        node = self.snapshots[chosen].tree.get(path)
        if node is None:
            with pytest.raises(txstore.NotFoundError):
                writer.session.restore(path, chosen)
            return
        writer.session.restore(path, chosen)
        if differing(writer.tree.get(path, {}), node) - {"id"}:
            writer.replace(path, node)
        assert_holds(writer.session, writer.tree)  # which opens it again
        if commit:
            self.commit(slot)

    @rule(slot=slots, route=routes)
    def save_again(self, slot, route):
        """Chunks that the base has are not stored twice, and conflict all the same."""
        writer = self.writers[slot]
        base = self.repo.readonly_session(rev=writer.session.snapshot_id)
        for path, node in self.snapshots[base.snapshot_id].tree.items():
            size = writer.tree.get(path, {}).get("size", 0)
            chunks = {fact: value for fact, value in node.items() if fact[0] == "chunk" and fact[1] < size}
            if chunks:
                writer.edit(path, chunks, route)
                with writer.session.atomic():  # which gathers what a copy has written
                    pass
                now, before = places(writer.session, path), places(base, path)
                keys = [f"{path}/c/{number}" for _, number in chunks]
                assert route == "fork" or all(now[key] == before[key] for key in keys)  # a fork has its own base

    @rule(branch=branches, how=st.sampled_from(["merge", "merge", "squash", "no fast-forward"]))
    def merge(self, branch, how):
        source = "side" if branch == "main" else "main"
        ours, theirs = self.tips[branch], self.tips[source]
        base = self.base_of(ours, theirs, past_squashes=False)
        options = {"into": branch, "squash": how == "squash", "fast_forward": how != "no fast-forward"}
        if base == theirs or (base == ours and how == "merge"):
            self.tips[branch] = ours if base == theirs else theirs
            assert self.repo.merge_branch(source, **options) == self.tips[branch]
        else:
            parents = (ours,) if how == "squash" else (ours, theirs)
            if any(self.snapshots[each].picked for each in self.ancestors(ours, True) ^ self.ancestors(theirs, True)):
                return  # a pick may have the merge refused, which test_rewritten_history.py covers
            base = self.base_of(ours, theirs, past_squashes=True)
            self.combine(branch, base, theirs, parents, lambda: self.repo.merge_branch(source, **options))
            if how == "squash" and self.tips[branch] != ours:
                self.snapshots[self.tips[branch]].squashed = (theirs,)

    @rule(branch=branches, age=st.integers(0, 5), undo=st.booleans())
    def revert_or_cherry_pick(self, branch, age, undo):
        chosen = list(self.snapshots)[-1 - age % len(self.snapshots)]
        for parent in self.snapshots[chosen].parents[:1]:
            if undo:
                self.combine(
                    branch, chosen, parent, (self.tips[branch],), lambda: self.repo.revert(chosen, branch=branch)
                )
            else:
                before = self.tips[branch]
                self.combine(branch, parent, chosen, (before,), lambda: self.repo.cherry_pick(chosen, onto=branch))
                if self.tips[branch] != before and chosen not in self.ancestors(before, past_squashes=True):
                    self.snapshots[self.tips[branch]].picked = (chosen,)

    def combine(self, branch, base, theirs, parents, act):
        ours = self.snapshots[parents[0]].tree
        try:
            tree = merge_trees(self.snapshots[base].tree, ours, self.snapshots[theirs].tree)
        except Clash:
            with pytest.raises(txstore.ConflictError):
                act()
            return
        if tree == ours and len(parents) == 1:
            assert act() == parents[0]
        else:
            self.record(branch, act(), Snapshot(tree, parents, writes_between(ours, tree)))

    def base_of(self, ours, theirs, past_squashes):
        common = self.ancestors(ours, past_squashes) & self.ancestors(theirs, past_squashes)
        [base] = common - {older for each in common for older in self.ancestors(each, past_squashes) - {each}}
        return base

    def ancestors(self, snapshot_id, past_squashes=False):
        found = {snapshot_id}
        for each, snapshot in reversed(self.snapshots.items()):
            found.update(snapshot.parents + snapshot.squashed * past_squashes if each in found else ())
        return found

    def record(self, branch, snapshot_id, expected):
        self.snapshots[snapshot_id], self.tips[branch] = expected, snapshot_id
        assert self.repo.lookup_snapshot(snapshot_id).parent_ids == expected.parents
        assert_holds(self.repo.readonly_session(branch), expected.tree)

    @invariant()
    def branches_are_where_the_model_has_them(self):
        assert {branch: self.repo.lookup_branch(branch) for branch in self.tips} == self.tips

    def teardown(self):
        for snapshot_id, snapshot in getattr(self, "snapshots", {}).items():
            assert_holds(txstore.Repository.open(self.url).readonly_session(snapshot_id=snapshot_id), snapshot.tree)


# Shrinking a failure of this machine takes many minutes.
UNTIL_CAUGHT = settings(max_examples=3000, stateful_step_count=40, phases=[Phase.generate], report_multiple_bugs=False)


@pytest.mark.parametrize("name", ["x", "y"])
def test_a_session_commits_as_the_model_says_after_its_branch_was_merged_and_fast_forwarded(name):
    state = Versioning()
    state.begin()
    state.write(slot=2, number=0, value=b"one", route="session", commit=True)
    state.set_attribute(slot=0, path="a", name="x", value=1, route="session", commit=True)
    state.merge(branch="main", how="merge")
    state.merge(branch="side", how="merge")
    state.set_attribute(slot=2, path="a", name=name, value=2, route="session", commit=True)
    assert (state.tips["side"] == state.tips["main"]) == (name == "x")  # which both have set
    state.teardown()


@pytest.mark.slow
def test_the_repository_does_what_the_model_does():
    run_state_machine_as_test(Versioning, settings=settings(UNTIL_CAUGHT, max_examples=100))


@pytest.mark.slow
@pytest.mark.parametrize("broken", [rules.same_chunks, rules.same_attributes, rules.both_resized])
def test_the_model_catches_a_rule_that_is_broken_on_purpose(monkeypatch, broken):
    monkeypatch.setattr(rules, "_SYMMETRIC_RULES", [rule for rule in rules._SYMMETRIC_RULES if rule is not broken])
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        run_state_machine_as_test(Versioning, settings=UNTIL_CAUGHT)


def test_the_model_catches_a_quick_path_that_repeats_a_change(monkeypatch):
    attempt = session_writer.Writer.try_to_buffer
    monkeypatch.setattr(session_writer.Writer, "try_to_buffer", lambda *arguments: attempt(*arguments) and False)
    with pytest.raises(AssertionError, match="a change was repeated"):
        run_state_machine_as_test(Versioning, settings=UNTIL_CAUGHT)


@pytest.mark.slow
def test_the_model_catches_a_store_that_is_not_wary(monkeypatch):
    monkeypatch.setattr("txstore._session.commits.find_hazards", lambda changed: {})
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        run_state_machine_as_test(Versioning, settings=UNTIL_CAUGHT)
