"""Lets asyncio wait for news of a job, with one file descriptor for each event loop."""

import asyncio
import itertools
import weakref

from . import _core


def _resolve(future: asyncio.Future[None] | None) -> None:
    if future and not future.done():
        future.set_result(None)


class _Mailbox:
    """It holds no reference to its loop while nothing waits, so the two are freed together."""

    def __init__(self) -> None:
        self.inbox = _core.Inbox()
        self.keys = itertools.count()
        self.waiting: dict[int, asyncio.Future[None]] = {}

    def deliver(self) -> None:
        for key in self.inbox.drain():
            _resolve(self.waiting.get(key))


_mailboxes: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Mailbox]
_mailboxes = weakref.WeakKeyDictionary()


class Waiter:
    """Of one job."""

    def __init__(self) -> None:
        self._future: asyncio.Future[None] | None = None

    async def wait_for_news(self, job: _core.Job) -> None:
        if self._future:
            raise _core.InputError("another task is reading this reply")
        loop = asyncio.get_running_loop()
        if not (mailbox := _mailboxes.get(loop)):
            mailbox = _mailboxes[loop] = _Mailbox()
            loop.add_reader(mailbox.inbox.fileno(), mailbox.deliver)
        key = next(mailbox.keys)
        self._future = mailbox.waiting[key] = loop.create_future()
        try:
            job.watch(mailbox.inbox, key)
            await self._future
        finally:
            self._future = None
            del mailbox.waiting[key]

    def wake(self) -> None:
        """Ends the wait, from any thread. A cancelled job has no more news."""
        if (future := self._future) and not future.get_loop().is_closed():
            future.get_loop().call_soon_threadsafe(_resolve, future)
