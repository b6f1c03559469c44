"""The errors for a step that differs from what is there. Each is a `Refusal`, once it has its other arguments.

They travel to Dask's workers, and so are plain functions.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from txstore._errors import AlreadyExistsError, Message, Option, TxstoreError
from txstore._format.keys import Coords
from txstore._ingest.request import quoted
from txstore._ingest.stored_gaps import place_in_words
from txstore._model.labels import Labels
from txstore._model.part import Part
from txstore._model.route import Positions


class OwnLabels(NamedTuple):
    """All labels by dimension, and on each the positions of a variable's. On a wide axis, that is a range."""

    labels: dict[str, Labels]
    places: list[Positions]

    def show(self, position: Coords) -> str:
        """Put into words a step of the variable, given its position on the axes that are not wide."""
        remaining = iter(position)
        firsts = [int(own[0 if isinstance(own, range) else next(remaining)]) for own in self.places]
        is_wide = any(isinstance(own, range) for own in self.places)
        return f"{'the area that begins at' if is_wide else 'the step at'} {place_in_words(self.labels, firsts)}"


class Doubt(NamedTuple):
    """What messages need of a Part that is in doubt."""

    name: str
    why: str
    is_file: bool

    @classmethod
    def about(cls, part: Part) -> Doubt:
        return cls(part.name, part.why_in_doubt, part.is_file)

    @property
    def what_to_touch(self) -> str:
        """What makes it a new version. To touch the chunks of a Zarr store would spoil any references to them."""
        return "the file" if self.is_file else "the input (of a Zarr store, only the metadata file at its top)"


def give_way(note: Callable[[], None] | None, position: Coords) -> None:
    if note is not None:
        note()


def is_stored_already(path: str, part: str, own: OwnLabels, position: Coords) -> TxstoreError:
    return AlreadyExistsError(
        Message(
            f"{path!r} has other data for {own.show(position)} than {part} has. Pass ",
            Option("existing", "replace"),
            " to take the new data and drop the old, or ",
            Option("existing", "skip"),
            " to keep the old and drop the new. If both are wanted, as of two runs or members, write them to a new "
            "group, and name in ",
            Option("along"),
            " what tells them apart.",
        )
    )


def may_be_a_correction(path: str, doubt: Doubt, own: OwnLabels, position: Coords) -> TxstoreError:
    return AlreadyExistsError(
        Message(
            f"{path!r} has other data for {own.show(position)} than {doubt.name} has, which {doubt.why}. "
            "That may be a correction. To keep it, import with ",
            Option("existing", "skip"),
            f". To drop it, touch {doubt.what_to_touch} and import with ",
            Option("existing", "replace"),
            ", or delete the dataset, commit that, and begin again.",
        )
    )


def may_be_blanked(path: str, doubt: Doubt, own: OwnLabels, position: Coords) -> TxstoreError:
    to_keep, to_fill = Message("leave this input out"), Message("import again")
    if doubt.is_file:
        to_keep = Message("import with ", Option("existing", "skip"))
        to_fill = Message("import with ", Option("existing", "replace"), ", which replaces all its steps")
    return AlreadyExistsError(
        Message(
            f"{path!r} has a gap for {own.show(position)}, though {doubt.name} has data for it, and {doubt.why}. "
            "That may be a correction. To keep the gap, ",
            to_keep,
            f". To fill it, touch {doubt.what_to_touch} and ",
            to_fill,
            ".",
        )
    )


def is_given_twice(path: str, first: Part, second: Part, own: OwnLabels, position: Coords) -> TxstoreError:
    apart = [
        variable.info.name
        for at, variable in first.variables.items()
        if variable.role == "coordinate" and at in second.variables and variable.digest != second.variables[at].digest
    ]
    hint = f": they differ in {quoted(list(dict.fromkeys(apart)))}" if apart else ""
    return AlreadyExistsError(
        Message(
            f"{first.name} has other data in {path!r} for {own.show(position)} than {second.name} has. To keep "
            "both, name in ",
            Option("along"),
            f" what tells them apart{hint}. ",
            Option("existing", "replace"),
            " would drop the data of the first, and ",
            Option("existing", "skip"),
            " that of the second.",
        )
    )


def is_not_shared(path: str, own: OwnLabels, why: str, position: Coords) -> TxstoreError:
    return TxstoreError(f"{path!r} differs for {own.show(position)}, {why}. Make the data match, or leave it out.")


def differs(path: str, why: str, position: Coords) -> TxstoreError:
    return TxstoreError(
        f"{path!r} differs from the stored variable, {why}. Make the data match (with sel or sortby, if the order "
        "differs), leave the variable out with drop_vars, or write this data to a group of its own."
    )
