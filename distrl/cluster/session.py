"""Starting a private Ray, or joining one that exists."""

import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from distrl.core.errors import InputError

_CONNECT_SECONDS = 10


@contextmanager
def loopback_only() -> Iterator[None]:
    """Within this, a Ray that starts listens on 127.0.0.1 alone and contacts nothing else.

    By default a Ray head listens on every interface, and its API server asks cloud metadata
    addresses who it is, even with the dashboard and usage statistics off. No flag stops that, so
    the API server is not started.
    """
    with ExitStack() as stack:
        variables = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": stack.enter_context(_swept_folder()),
        }
        stack.callback(_forget_token)
        stack.enter_context(mock.patch.dict(os.environ, variables))
        _forget_token()
        # Ray reads these two on import, which the caller may already have done.
        for constant in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
            stack.enter_context(mock.patch(f"ray._private.ray_constants.{constant}", False))
        stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        yield


@contextmanager
def _swept_folder() -> Iterator[str]:
    """Ray's agents outlive a driver that is killed, so another process waits to clear up."""
    # Short, because Ray puts sockets there and their paths are limited to about 100 bytes.
    folder = tempfile.mkdtemp(prefix="ray", dir="/tmp")
    line = [sys.executable, "-P", str(Path(__file__).with_name("janitor.py")), folder]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    janitor = subprocess.Popen(line, stdin=subprocess.PIPE, start_new_session=True, **quiet)
    try:
        yield folder
    finally:
        janitor.communicate(b"\n")


def _forget_token() -> None:
    """Ray would keep the first token that it reads for the life of the process."""
    import_module("ray._raylet").AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def connected(address: str | None) -> Iterator[bool]:
    """Use the caller's Ray if there is one, else join `address`, else start a private one.

    Yields whether it is private.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield False
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        if address == "local":
            stack.enter_context(loopback_only())
        else:
            _require_listener(address)
            _forget_token()
        import ray

        stack.callback(ray.shutdown)
        # Workers' output stays in Ray's logs, since stdout may be carrying JSON.
        options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        # Ray would put its own handler in place of the caller's, and keep it there.
        with mock.patch("ray._private.utils.set_sigterm_handler"):
            if address == "local":
                ray.init(address, include_dashboard=False, resources={"TPU": 0}, **options)
            else:
                try:
                    ray.init(address, **options)
                except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
                    raise InputError(
                        f"The Ray cluster at '{address}' cannot be joined: {error}"
                    ) from error
        yield address == "local"


def _require_listener(address: str) -> None:
    """Ray itself would keep trying a mistyped address for many minutes."""
    if address == "auto":
        return
    try:
        place = urlsplit(f"//{address}")
        if "://" in address or not (place.hostname and place.port):
            raise ValueError("an address is HOST:PORT of the head node, or auto")
        socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Ray cluster answers at '{address}': {error}. Check --address and RAY_ADDRESS. "
            "From outside a cluster, use `ray job submit`."
        ) from error
