"""The commands under branch and tag."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from txstore._cli import options
from txstore._cli.options import as_epilog, command, repository
from txstore._cli.terminal import local_time, print_json, say, short_id, table, text
from txstore._display import listed
from txstore._tables import subject

if TYPE_CHECKING:
    from txstore import Repository


@command("list", example="txstore branch list weather")
@repository()
@options.as_json
def list_branches(repo: Repository, as_json: bool) -> None:
    """List the branches, and say which are protected."""
    from txstore._api.door import protected

    guarded = protected(repo)
    _list(repo, {name: {"protected": name in guarded} for name in repo.list_branches()}, as_json)


@command("create", example="txstore branch create weather reprocess v1")
@repository()
@click.argument("name")
@options.rev(default="main")
def create_branch(repo: Repository, name: str, rev: str) -> None:
    """Start a branch at REV, or at main."""
    repo.create_branch(name, rev)
    say("Created the branch", text(name, "green"), "at", short_id(repo.lookup_branch(name)))


@command("delete", example="txstore branch delete weather reprocess")
@repository()
@options.rev("name")
def delete_branch(repo: Repository, name: str) -> None:
    """Delete a branch. Its snapshots stay for the collector's grace period."""
    tip = repo.lookup_branch(name)
    repo.delete_branch(name)
    say("Deleted the branch", text(name, "green"), "which was at", short_id(tip))


@command("reset", example="txstore branch reset weather main main~1")
@repository()
@options.rev("name")
@options.rev()
@click.option("--from", "expected", metavar="ID", help="Only if the branch is at this snapshot.")
def reset_branch(repo: Repository, name: str, rev: str, expected: str | None) -> None:
    """Point a branch at another snapshot."""
    tip = repo.lookup_branch(name)
    repo.reset_branch(name, rev, from_snapshot_id=expected)
    say("Moved", text(name, "green"), "from", short_id(tip), "to", short_id(repo.lookup_branch(name)))


@command("list", example="txstore tag list weather")
@repository()
@options.as_json
def list_tags(repo: Repository, as_json: bool) -> None:
    """List the tags."""
    _list(repo, {name: {} for name in repo.list_tags()}, as_json)


@command("create", example="txstore tag create weather v1")
@repository()
@click.argument("name")
@options.rev(default="main")
def create_tag(repo: Repository, name: str, rev: str) -> None:
    """Name REV, or the tip of main, for good. A tagged snapshot never expires."""
    repo.create_tag(name, rev)
    say("Created the tag", text(name, "green"), "at", short_id(repo.lookup_tag(name)))


@command("delete", example="txstore tag delete weather v1")
@repository()
@options.rev("name")
def delete_tag(repo: Repository, name: str) -> None:
    """Delete a tag. Its name cannot be used again."""
    target = repo.lookup_tag(name)
    repo.delete_tag(name)
    say("Deleted the tag", text(name, "green"), "which was at", short_id(target))


def _list(repo: Repository, flags: dict[str, dict[str, bool]], as_json: bool) -> None:
    """List some branches or tags, which are the keys of `flags`. Those of its flags that are set follow each name."""
    found = {name: repo.lookup_snapshot(name) for name in sorted(flags)}
    if as_json:
        print_json([{"name": name, **flags[name], **vars(snapshot)} for name, snapshot in found.items()])
        return
    table(
        (
            text(name, "green"),
            " ".join(f"({flag})" for flag, is_set in flags[name].items() if is_set),
            short_id(snapshot.id),
            local_time(snapshot.written_at),
            subject(snapshot.message),
        )
        for name, snapshot in found.items()
    )


class _ListingByDefault(click.Group):
    """A group that lists, as git's do, unless its first word is one of its commands."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or args[0] in (*self.commands, *ctx.help_option_names) or ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        if len(args) > 1 and not args[0].startswith("-") and not args[1].startswith("-"):
            commands = listed([name for name in self.commands if name != "list"])
            raise click.UsageError(
                f"To list, give only REPO. The other commands are {commands}, and come first: "
                f"`txstore {self.name} create REPO NAME`.",
                ctx,
            )
        return super().parse_args(ctx, ["list", *args])


branch = _ListingByDefault(
    "branch",
    [list_branches, create_branch, delete_branch, reset_branch],
    help="List the branches, or create, delete or reset one.",
    subcommand_metavar="REPO | COMMAND REPO ...",
    epilog=as_epilog("txstore branch weather\ntxstore branch create weather reprocess"),
)
tag = _ListingByDefault(
    "tag",
    [list_tags, create_tag, delete_tag],
    help="List the tags, or create or delete one.",
    subcommand_metavar="REPO | COMMAND REPO ...",
    epilog=as_epilog("txstore tag weather\ntxstore tag create weather v1"),
)
