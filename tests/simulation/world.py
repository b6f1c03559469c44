"""A storage, clocks and a scheduler that one seed decides.

Each client runs in its own thread, but only one thread runs at a time, and each storage request is a point at which
the seed may hand over to another client, fail the request, or crash the client.
"""

import posixpath
import random
import threading

from txstore._errors import StorageError
from txstore._runtime import Runtime, Task
from txstore._storage.base import MissingObjectError, ObjectInfo, Storage

SECOND = 10**9
START_NS = 1_800_000_000 * SECOND
_YEAR = 365 * 86400 * SECOND


class Crash(BaseException):
    """The client's process has died."""


class World:
    """A bucket, where a failed request may still arrive later; or a disk, which forgets what was not synced."""

    def __init__(self, seed, objects=(), *, calm=False):
        self.random = random.Random(seed)
        self.objects = dict(objects)
        self.now_ns = START_NS
        self.trace = []
        self.remote = self.random.random() < 0.5
        self.failure_rate = 0 if calm else self.random.choice([0, 0.01, 0.05])
        self.crash_rate = 0 if calm else self.random.choice([0, 0.003, 0.01])
        self._switch_rate = self.random.choice([0.03, 0.2, 0.7])
        self._unsynced = {}  # what a power cut would leave under each name
        self._in_flight = []
        self._clients = []
        self._turns = []

    def client(self, name, *, skewed=True):
        skew = self.random.choice([0, 0, 0, 3 * SECOND, -3600 * SECOND, 3 * _YEAR, -3 * _YEAR]) if skewed else 0
        self._clients.append(Client(self, name, skew))
        return self._clients[-1]

    def run(self, actors):
        """Runs the functions to their ends, interleaved. Then the storage settles, and fails no more."""
        errors, finished = [], threading.Semaphore(0)

        def live(actor, turn):
            turn.acquire()
            try:
                actor()
            except BaseException as error:
                errors.append(error)
            self._turns.remove(turn)
            self._hand_over() if self._turns else finished.release()

        self._turns = [threading.Semaphore(0) for _ in actors]
        for actor, turn in zip(actors, self._turns, strict=True):
            threading.Thread(target=live, args=(actor, turn), daemon=True).start()
        self._hand_over()
        finished.acquire()
        while self._in_flight:
            self._deliver()
        if self.crash_rate:
            self.cut_power()
        self.failure_rate = self.crash_rate = 0
        if errors:
            raise errors[0]

    def pause(self, *, surely=False):
        self.now_ns += self.random.randrange(SECOND // 10)
        if self._in_flight and self.chance(0.05):
            self._deliver()
        if self._turns and (surely or self.chance(self._switch_rate)):
            own = self._running
            self._hand_over()
            own.acquire()

    def chance(self, probability):
        return self.random.random() < probability

    def change(self, name, data):
        """Store an object, or with None delete it."""
        if not self.remote:
            self._unsynced.setdefault(name, self.objects.get(name))
        self._set(name, data)

    def sync(self, folder):
        self._unsynced = {name: old for name, old in self._unsynced.items() if posixpath.dirname(name) != folder}

    def delay(self, request):
        self._in_flight.append(request)

    def cut_power(self):
        """A disk loses its unsynced changes, or all but the earliest few, and every process on it dies."""
        if not self.remote:
            kept = self.random.randint(0, len(self._unsynced)) if self.chance(0.3) else 0
            for name, old in list(self._unsynced.items())[kept:]:
                self._set(name, old)
            self._unsynced = {}
            for client in self._clients:
                client.dead = True

    def _set(self, name, data):
        if data is None:
            self.objects.pop(name, None)
        else:
            self.objects[name] = data

    def _deliver(self):
        self._in_flight.pop(self.random.randrange(len(self._in_flight)))()

    def _hand_over(self):
        self._running = self.random.choice(self._turns)
        self._running.release()


class Client(Storage):
    """One process's view of the world: its storage, and its clock, randomness and background tasks."""

    url = "simulated://repository"

    def __init__(self, world, name, skew_ns):
        self.runtime, self.remote, self.dead = _Runtime(world, skew_ns), world.remote, False
        self._world, self._name = world, name

    def fetch(self, name, start=0, length=None):
        data = self._request("read", name, lambda: self._world.objects.get(name))
        if data is None:
            raise MissingObjectError.at(self.url_of(name))
        return data[start:][:length], ObjectInfo(len(data))

    def stat(self, name):
        return self.fetch(name)[1]

    def create(self, name, data):
        world, data = self._world, bytes(data)

        def create_if_absent():
            absent = name not in world.objects
            if absent:
                world.change(name, data)
            return absent

        if self.remote and world.chance(world.failure_rate):  # a 409, or a retry that met its own first attempt
            self._request("create", name, world.random.choice([create_if_absent, lambda: None]))
            return False
        created = self._request("create", name, create_if_absent)
        if created:
            self.make_durable(name)
        return created

    def put(self, name, data, *, durable=True):
        data = bytes(data)
        self._request("put", name, lambda: self._world.change(name, data))
        if durable:
            self.make_durable(name)

    def make_durable(self, name):
        if not self.remote:
            self._request("sync", name, lambda: self._world.sync(posixpath.dirname(name)))

    def delete(self, names):
        for name in self._shuffled(names):
            self._request("delete", name, lambda name=name: self._world.change(name, None))

    def list(self, prefix=""):
        def look():
            found = self._world.objects.items()
            return [(name, len(data)) for name, data in found if not prefix or name.startswith(f"{prefix}/")]

        return iter(self._shuffled(self._request("list", prefix, look)))

    def children(self, prefix=""):
        return iter(sorted({name.removeprefix(prefix).strip("/").partition("/")[0] for name, _ in self.list(prefix)}))

    def _shuffled(self, items):
        return self._world.random.sample(items, len(items))

    def _request(self, verb, name, act):
        world = self._world
        self._survive()
        world.trace.append(f"{self._name} {verb} {name}")
        if not world.chance(world.failure_rate):
            result = act()
            if verb in ("read", "list"):  # so that what was read can be stale by the time it is used
                self._survive()
            return result
        fate = world.random.choice(["refused", "reply lost", "delayed"] if self.remote else ["refused"])
        if fate == "reply lost":
            act()
        elif fate == "delayed":
            world.delay(act)
        world.trace.append(f"    {fate}")
        raise StorageError(f"Cannot {verb} {self.url_of(name)}: a simulated fault.")

    def _survive(self):
        world = self._world
        if not self.dead:
            world.pause()
            if world.chance(world.crash_rate / 2):
                world.trace.append(f"{self._name} crashes")
                self.dead = True
                if world.chance(0.2):
                    world.cut_power()
        if self.dead:
            raise Crash


class Place(Storage):
    """A folder of the world as one client sees it, so that a process can use two repositories, and die in both."""

    def __init__(self, client, folder):
        self.url, self.runtime, self.remote = f"{client.url}/{folder}", client.runtime, client.remote
        self._client, self._prefix = client, f"{folder}/"

    def fetch(self, name, start=0, length=None):
        return self._client.fetch(self._prefix + name, start, length)

    def stat(self, name):
        return self._client.stat(self._prefix + name)

    def create(self, name, data):
        return self._client.create(self._prefix + name, data)

    def put(self, name, data, *, durable=True):
        self._client.put(self._prefix + name, data, durable=durable)

    def make_durable(self, name):
        self._client.make_durable(self._prefix + name)

    def delete(self, names):
        self._client.delete([self._prefix + name for name in names])

    def list(self, prefix=""):
        found = self._client.list((self._prefix + prefix).rstrip("/"))
        return ((name.removeprefix(self._prefix), size) for name, size in found)

    def children(self, prefix=""):
        return self._client.children((self._prefix + prefix).rstrip("/"))


class _Runtime(Runtime):
    def __init__(self, world, skew_ns):
        self._world, self._skew_ns = world, skew_ns

    def now_ns(self):
        return self._world.now_ns + self._skew_ns

    def elapsed_seconds(self):
        return self._world.now_ns / SECOND

    def sleep(self, seconds):
        self._world.pause(surely=True)

    def random_bytes(self, count):
        return self._world.random.randbytes(count)

    def start(self, work):
        """A task runs at once, or else only when it is waited for, so background requests come in any order."""
        task = Task(work)
        if self._world.chance(0.5):
            task.run()
        return task
