"""`edgedeploy serve`: the HTTP protocol of Luxonis's blobconverter service."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import hmac
import ipaddress
import json
import re
import shutil
import socket
from collections.abc import Awaitable
from pathlib import Path
from typing import Any, TypeVar

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message

from edgedeploy.pipeline.targets.backend import Service
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import logger, progress
from edgedeploy.support.workers import stop_workers
from edgedeploy_myriad.compiling import local, toolchain
from edgedeploy_myriad.conversion.config import zoo_models
from edgedeploy_myriad.conversion.jobs import LINGERING_SECONDS, clear_abandoned_jobs, job_folder, run_job

MOST_FILES, MOST_FIELDS, LONGEST_FIELD = 4, 16, 64 << 10
SILENCE_SECONDS = 30  # after which an upload counts as dropped
SHORTEST_TOKEN = 16
_RETRY = {"Retry-After": "10"}
_HOST = re.compile(r"(?:([a-z0-9.]+)|\[([0-9a-f.]*:[0-9a-f:.]+)\])(?::[0-9]{0,5})?")
T = TypeVar("T")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_for_loopback(request: Request) -> bool:
    """By the header itself: `request.url` puts the server's own address in the place of a malformed one."""
    host = _HOST.fullmatch(",".join(request.headers.getlist("host")).lower())
    return host is not None and is_loopback(host[1] or host[2])


def _offered_tokens(request: Request) -> list[bytes]:
    """The client can send one only in its URL, which makes it the user or the password of Basic authentication."""
    scheme, _, given = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
    with contextlib.suppress(ValueError):
        return base64.b64decode(given).split(b":", 1) if scheme.lower() == b"basic" else [given]
    return []


async def _unless(event: Awaitable[object], error: Exception, work: Awaitable[T]) -> T:
    """If the event comes first, the work is cancelled and the error is raised."""
    task, watch = asyncio.ensure_future(work), asyncio.ensure_future(event)
    try:
        await asyncio.wait([task, watch], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise error
        return task.result()
    finally:
        task.cancel()
        watch.cancel()
        await asyncio.gather(task, watch, return_exceptions=True)


class _Server:
    def __init__(self, service: Service, stopping: asyncio.Event) -> None:
        self.stopping = stopping
        self.service, self.admitted, self.turns = service, 0, asyncio.Semaphore(service.jobs)

    def _authorise(self, request: Request) -> None:
        if token := self.service.token:
            if not any(hmac.compare_digest(token.encode(), each) for each in _offered_tokens(request)):
                raise HTTPException(401, "this server needs its token: write the URL as http://TOKEN:@HOST:PORT")
        # A web page can post to loopback, under any name that it points there.
        elif "origin" in request.headers or not _is_for_loopback(request):
            raise HTTPException(403, "with no token, this server answers only programs that call it on loopback")

    async def _receive(self, request: Request, folder: Path) -> None:
        """Stores the form as request.json, and its files under numbers."""
        left = self.service.upload_mb << 20
        too_large = HTTPException(413, f"an upload may be at most {self.service.upload_mb} MiB; see --max-upload-mb")
        if int(request.headers.get("content-length", 0)) > left:
            raise too_large

        async def counted() -> Message:
            nonlocal left
            message = await asyncio.wait_for(request.receive(), SILENCE_SECONDS)
            left -= len(message.get("body", b""))
            if left < 0:
                raise too_large
            return message

        fields, files = dict(request.query_params), dict[str, str]()
        limits = {"max_files": MOST_FILES, "max_fields": MOST_FIELDS, "max_part_size": LONGEST_FIELD}
        async with Request(request.scope, counted).form(**limits) as form:
            for key, value in form.items():
                if isinstance(value, UploadFile):
                    files[key] = f"upload{len(files)}"
                    with (folder / files[key]).open("wb") as file:
                        await asyncio.to_thread(shutil.copyfileobj, value.file, file)
                else:
                    fields[key] = value
        if fields.get("dry", "").lower() == "true":
            raise HTTPException(400, "dry=True lists the service's commands, and none are run here")
        (folder / "request.json").write_text(json.dumps({"fields": fields, "files": files}))

    async def _in_turn(self, folder: Path) -> dict[str, Any] | None:
        async with self.turns, asyncio.timeout(self.service.seconds):
            return await run_job(folder)

    async def _compile(self, request: Request, folder: Path) -> Response:
        try:
            await asyncio.wait_for(self._receive(request, folder), self.service.seconds)
            # Once the body has been read, the only message left is that the client has gone.
            answer = await _unless(request.receive(), ClientDisconnect(), self._in_turn(folder))
        except TimeoutError:
            raise HTTPException(
                408, f"the upload stalled, or the job took more than {self.service.seconds} s; see --timeout"
            ) from None
        except ClientDisconnect:
            raise HTTPException(400, "the client went away") from None
        if answer is None:
            raise HTTPException(500, "the job's process died, perhaps for want of memory")
        if "error" in answer:
            raise HTTPException(500 if answer["is_ours"] else 400, answer["error"])
        for text in answer["warnings"]:
            logger.warning("warning: %s: %s", answer["name"], ascii(text))
        headers = {"Content-Disposition": f'attachment; filename="{answer["name"]}"'}
        headers["X-Edgedeploy-Warnings"] = json.dumps([text[:500] for text in answer["warnings"][:8]])
        return Response((folder / "result").read_bytes(), headers=headers, media_type="application/octet-stream")

    async def compile(self, request: Request) -> Response:
        self._authorise(request)
        if self.admitted >= self.service.jobs + self.service.queue:
            raise HTTPException(503, "the queue is full; try again shortly", _RETRY)
        self.admitted += 1
        try:
            async with job_folder() as folder:
                stopped = HTTPException(503, "the server is stopping; try again once it is back", _RETRY)
                return await _unless(self.stopping.wait(), stopped, self._compile(request, folder))
        finally:
            self.admitted -= 1

    def zoo(self, request: Request) -> Response:
        self._authorise(request)
        return JSONResponse({"available": sorted(name for name, path in zoo_models().items() if path.suffix == ".xml")})


async def _refusal(request: Request, error: Exception) -> Response:
    """In the service's own form, which its client prints."""
    assert isinstance(error, HTTPException)
    body = {"message": error.detail, "stderr": error.detail, "stdout": "", "exit_code": 1}
    return Response(json.dumps(body), error.status_code, error.headers, "application/json")


def application(service: Service, stopping: asyncio.Event) -> Starlette:
    server = _Server(service, stopping)
    routes = [Route("/compile", server.compile, methods=["POST"]), Route("/zoo_models", server.zoo)]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refusal})


class _Uvicorn(uvicorn.Server):
    """Tells the requests that it stops, so that each answers before uvicorn would cancel it."""

    def __init__(self, service: Service) -> None:
        self.stopping = asyncio.Event()
        app, patience = application(service, self.stopping), 2 * LINGERING_SECONDS
        super().__init__(uvicorn.Config(app, lifespan="off", log_level="warning", timeout_graceful_shutdown=patience))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.stopping.set()
        await super().shutdown(sockets)


def serve(service: Service) -> None:
    if len(service.token or "") < SHORTEST_TOKEN and (service.token or not is_loopback(service.host)):
        raise UsageError(
            "token-needed",
            f"a token has at least {SHORTEST_TOKEN} characters, and any address but loopback needs one",
            "run: export EDGEDEPLOY_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex())')",
        )
    if refusal := toolchain.unsupported_host():
        raise refusal
    local.require_sound_toolchain()  # a job installs nothing, and is given no time to
    toolchain.MODEL_OPTIMIZER.ensure()
    stop_workers()
    clear_abandoned_jobs()
    try:
        family = socket.AF_INET6 if ":" in service.host else socket.AF_INET
        listener = socket.create_server((service.host, service.port), family=family)
    except OSError as error:
        message = f"cannot listen on {service.host}, port {service.port}: {error.strerror}"
        raise UsageError("bad-address", message, "choose another --host or --port") from None
    host = f"[{service.host}]" if ":" in service.host else service.host
    progress(f"Listening on http://{host}:{listener.getsockname()[1]}")
    _Uvicorn(service).run([listener])
