"""A worker's health, over HTTP. An event loop that is stuck fails the probe."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from http import HTTPStatus

from bramka.core.base.errors import SetupError

_PATIENCE_SECONDS = 5
_MAX_REQUEST_BYTES = 8_192


@asynccontextmanager
async def answering(
    address: str, trouble: Callable[[], Awaitable[str | None]], is_stuck: Callable[[], bool]
) -> AsyncIterator[None]:
    """`/healthz` says that the process is alive. `/readyz` gives 503 with what `trouble` returns, if anything."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            _, path, *_ = (await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _PATIENCE_SECONDS)).split()
            status, text = HTTPStatus.OK, "ok"
            if path not in (b"/healthz", b"/readyz"):
                status, text = HTTPStatus.NOT_FOUND, "try /healthz or /readyz"
            elif is_stuck():
                status, text = HTTPStatus.SERVICE_UNAVAILABLE, "the app's event loop is blocked"
            elif path == b"/readyz" and (found := await trouble()):
                status, text = HTTPStatus.SERVICE_UNAVAILABLE, found
            head = f"HTTP/1.0 {status.value} {status.phrase}\r\nContent-Type: text/plain\r\n\r\n"
            writer.write(f"{head}{text}\n".encode())
            await writer.drain()

    host, _, port = address.rpartition(":")
    try:
        server = await asyncio.start_server(
            answer, host.strip("[]") or "127.0.0.1", int(port), limit=_MAX_REQUEST_BYTES
        )
    except (ValueError, OverflowError):
        raise SetupError(f"The health address {address!r} is not PORT or HOST:PORT.") from None
    except OSError as error:
        raise SetupError(f"Cannot answer health checks at {address}: {error.strerror}. Choose another.") from None
    with closing(server):
        yield
