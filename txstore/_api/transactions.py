"""Blocks that commit if they end well."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from txstore._api.session import Session, session_in_thread
from txstore._commit.commit import Description
from txstore._errors import TxstoreError
from txstore._lazy import txstore
from txstore._runtime import call_in_thread

P = ParamSpec("P")
T = TypeVar("T")

CommitMetadata = Mapping[str, Any] | None


class Transaction:
    """What `Repository.transaction` returns: use it once, in `with` or `async with`, or else as a decorator."""

    def __init__(self, open_session: Callable[[], Session], message: str, metadata: CommitMetadata) -> None:
        # Neither does anything until it is entered.
        self._block = _block(open_session, message, metadata)
        self._async_block = _async_block(open_session, message, metadata)

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        return self._block(function)

    def __enter__(self) -> txstore.Store:
        return self._block.__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._block.__exit__(kind, error, trace)

    async def __aenter__(self) -> txstore.Store:
        return await self._async_block.__aenter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._async_block.__aexit__(kind, error, trace)


@contextlib.contextmanager
def committing(session: Session, message: str, metadata: CommitMetadata) -> Iterator[None]:
    _check_description(message, metadata)
    try:
        yield
    except BaseException:
        _discard(session)
        raise
    if _has_changes(session):
        session.commit(message, metadata)


@contextlib.contextmanager
def _block(open_session: Callable[[], Session], message: str, metadata: CommitMetadata) -> Iterator[txstore.Store]:
    session = open_session()
    with committing(session, message, metadata):
        yield session.store


@contextlib.asynccontextmanager
async def _async_block(
    open_session: Callable[[], Session], message: str, metadata: CommitMetadata
) -> AsyncIterator[txstore.Store]:
    session = await session_in_thread(open_session)
    await call_in_thread(_check_description, message, metadata)
    try:
        yield session.store
    except BaseException:
        session._writer.abandon()  # before any await, which lets the body's other tasks run and may be cancelled too
        await call_in_thread(_discard, session)
        raise
    if await call_in_thread(_has_changes, session):
        await session.commit_async(message, metadata)


def _check_description(message: str, metadata: CommitMetadata) -> None:
    """Refuse a bad one before the work, rather than after."""
    Description.of("commit", message, metadata)


def _discard(session: Session) -> None:
    with contextlib.suppress(TxstoreError):  # the block's own error matters more
        session.discard_changes()


def _has_changes(session: Session) -> bool:
    return session._reader.explained(lambda: session._writer.gathered().draft.has_changes)
