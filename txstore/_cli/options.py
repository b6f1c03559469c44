"""The arguments and options that several commands share."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import click

import txstore
from txstore._storage.locations import allowed_by_environment, normalize_url
from txstore._storage.urls import Url

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]

PLACE = click.Path(readable=False)


def command(name: str | None = None, *, example: str) -> Callable[[Callback], click.Command]:
    return click.command(name, epilog=as_epilog(example))


def as_epilog(example: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in example.splitlines())


def settings_option(*flags: str, help: str) -> Decorator:
    """Return a repeatable KEY=VALUE option, which arrives as a dictionary."""
    return click.option(*flags, metavar="KEY=VALUE", multiple=True, callback=_parse_settings, help=help)


def _parse_settings(context: click.Context, parameter: click.Parameter, pairs: Iterable[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter("each must have the form KEY=VALUE.")  # not repeated back, as it may be a secret
        is_object = text.startswith("{") and parameter.name != "templates"
        settings[key] = _json_object(text, key) if is_object else {"true": True, "false": False}.get(text, text)
    return settings


def _json_object(text: str, name: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise click.UsageError(f"{name} must hold a JSON object.")
    return value


def with_environment(options: dict[str, Any]) -> dict[str, Any]:
    """Return storage options on top of those in TXSTORE_STORAGE_OPTIONS."""
    return _json_object(os.environ.get("TXSTORE_STORAGE_OPTIONS") or "{}", "TXSTORE_STORAGE_OPTIONS") | options


@dataclass(frozen=True)
class RepoArgument:
    """The argument REPO, not yet opened, and the settings with which to open it."""

    location: str
    settings: dict[str, Any]

    @property
    def url(self) -> str:
        return normalize_url(self.location)

    def exists(self) -> bool:
        return txstore.Repository.exists(self.location, storage_options=self.settings["storage_options"])

    def open(self, *, create: bool = False) -> txstore.Repository:
        return (txstore.Repository.open_or_create if create else txstore.Repository.open)(
            self.location, **self.settings
        )

    def in_memory(self) -> txstore.Repository:
        """Return a new repository in memory that stands in for this one, and reaches sources as it would."""
        from txstore._api.source_access import SourceAccess

        repo = txstore.Repository.create("memory://", **self.settings)
        SourceAccess(repo).stand_in_for(self.url, self.settings["storage_options"])
        return repo


storage_options = settings_option(
    "-o", "--option", "options", help="A storage option for REPO, such as region=us-west-2 or skip_signature=true."
)
source_options = settings_option("--source-option", "storage_options", help="A storage option for the source.")
destination_options = settings_option("--dest-option", "storage_options", help="A storage option for DEST.")
create = click.option("--create", is_flag=True, help="Create the repository if there is none.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run = click.option("-n", "--dry-run", is_flag=True, help="Only report what would be done.")
message = click.option("-m", "--message", help="The commit message.")
_SOURCE_OPTIONS = (
    click.option("--allow", metavar="PREFIX", multiple=True, help="Follow virtual references below a URL or folder."),
    settings_option("--allow-option", "allow_options", help="A storage option for the allowed prefixes."),
    click.option("--no-check-sources", is_flag=True, help="Neither stamp sources nor check that they are unchanged."),
)


def repository(*, sources: bool = False, opened: bool = True, required: bool = True) -> Decorator:
    """Add REPO and the options for opening it. The command gets an open Repository in their place.

    With `opened=False` it gets a RepoArgument instead. With `sources` there are options for reaching sources too. A
    command with a `create` flag has the repository made if there is none. If REPO is not `required` and is left out,
    its location is empty.
    """

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def run(repo: str | None, options: dict[str, Any], **arguments: Any) -> Any:
            settings: dict[str, Any] = {"storage_options": with_environment(options)}
            if sources:
                access = arguments.pop("allow_options") or None
                settings["allow_virtual"] = allowed_by_environment(access) | dict.fromkeys(
                    arguments.pop("allow"), access
                )
                settings["check_sources"] = not arguments.pop("no_check_sources")
            place = RepoArgument(repo or "", settings)
            return callback(place.open(create=arguments.pop("create", False)) if opened else place, **arguments)

        # Click shows parameters in the reverse of this list's order: REPO first, and the shared options last.
        own, run.__click_params__ = getattr(callback, "__click_params__", []), []  # type: ignore[attr-defined]
        for add in (storage_options, *(_SOURCE_OPTIONS[::-1] if sources else ())):
            add(run)
        run.__click_params__ += own  # type: ignore[attr-defined]
        return click.argument("repo", type=PLACE, required=required)(run)

    return decorate


def rev(name: str = "rev", **settings: Any) -> Decorator:
    return click.argument(name, shell_complete=complete_refs, **settings)


def branch(help: str = "The branch to commit to.") -> Decorator:
    return click.option("-b", "--branch", default="main", show_default=True, shell_complete=complete_refs, help=help)


def on_conflict(ours: str = "the branch's", theirs: str = "the incoming one") -> Decorator:
    """Return the option --on-conflict. As in the library, "ours" is whichever side takes in the other's changes."""
    return click.option(
        "--on-conflict",
        type=click.Choice(["raise", "ours", "theirs"]),
        default="raise",
        help=f"Where both sides changed a value, stop, keep {ours} (ours), or keep {theirs} (theirs).",
    )


def along(help: str) -> Decorator:
    """Return the option --along, which may be repeated or have commas, and arrives as one list of names."""

    def split(context: click.Context, parameter: click.Parameter, given: Iterable[str]) -> list[str]:
        return [name.strip() for names in given for name in names.split(",")]

    return click.option("--along", metavar="DIM,...", multiple=True, callback=split, help=help)


def complete_refs(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    """Complete the name of a branch or a tag. Only a repository on disk is asked, as a key press must not wait."""
    path = context.params.get("repo") or next(iter(context.args), "")
    try:
        repo = txstore.Repository.open(path) if os.path.isdir(path) else None
        names = repo.list_branches() | repo.list_tags() if repo else set()
    except txstore.TxstoreError:
        return []
    return sorted(name for name in names if name.startswith(start) and name.isprintable())


def _age(text: str) -> timedelta | None:
    from txstore._model.times import parse_age  # NumPy is slow to load

    return timedelta(0) if text == "0" else parse_age(text)


def duration(text: str | timedelta) -> timedelta:
    age = text if isinstance(text, timedelta) else _age(text)
    if age is None:
        raise ValueError(f"{text!r} is not a duration such as 0, 90s, 30m, 12h, 7d or 2w.")
    return age


def moment(text: str) -> datetime:
    """Parse a date or time in ISO 8601, which is local unless it says otherwise, or a duration before now."""
    try:
        return datetime.now(UTC) - age if (age := _age(text)) is not None else _with_zone(text)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not an age such as 30d, or a time such as 2026-01-31T12:00Z.") from None


def _with_zone(text: str) -> datetime:
    parsed = datetime.fromisoformat(text)
    return parsed if parsed.tzinfo else parsed.astimezone()


def name_of(source: str) -> str:
    """Return a source's last name, for a commit message. A URL's query and user are left out, as they may be secret."""
    url = Url(normalize_url(source) if Url(source).scheme else source.replace(os.sep, "/"))
    return url.without_query.rstrip("/").rpartition("/")[2].rpartition("@")[2]


def commit_if_changed(session: txstore.Session, message: str | None, default: str) -> str | None:
    """Commit with the user's message or else a default, and return the id. Return None if nothing has changed."""
    return session.commit(default if message is None else message) if session.has_uncommitted_changes else None
