"""A place for a repository or for source files, with the options that reach it."""

import uuid
from dataclasses import dataclass, replace

import txstore

BUCKET = "bucket"


def unique_name():
    return uuid.uuid4().hex[:12]


@dataclass(frozen=True)
class Location:
    kind: str
    url: str
    options: dict | None = None

    def create(self, **arguments):
        return txstore.Repository.create(self.url, storage_options=self.options, **arguments)

    def open(self, **arguments):
        return txstore.Repository.open(self.url, storage_options=self.options, **arguments)

    def child(self, name):
        return replace(self, url=f"{self.url}/{name}")

    def with_options(self, **options):
        return replace(self, options={**(self.options or {}), **options})

    def objects(self):
        """An obstore store on the same place, to look at it or change it behind txstore's back."""
        import obstore.store

        if self.kind == "local":
            return obstore.store.LocalStore(self.url, mkdir=True)
        return obstore.store.from_url(self.url, **self.options)

    def sizes(self):
        """The size of every object here, by name."""
        return {found["path"]: found["size"] for batch in self.objects().list() for found in batch}
