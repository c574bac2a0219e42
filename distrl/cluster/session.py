"""Starting a private Ray, or joining one that exists."""

import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from distrl.core.errors import InputError

# Ray keeps the first token that it reads for the life of the process.
_TOKEN = secrets.token_hex(32)


@contextmanager
def loopback_only() -> Iterator[None]:
    """Within this, a Ray that starts listens on 127.0.0.1 alone and contacts nothing else.

    By default a Ray head listens on every interface, and its API server asks cloud metadata
    addresses who it is, even with the dashboard and usage statistics off. No flag stops that, so
    the API server is not started.
    """
    with ExitStack() as stack:
        # Short, because Ray puts sockets there and their paths are limited to about 100 bytes.
        folder = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True)
        variables = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": _TOKEN,
            "RAY_TMPDIR": stack.enter_context(folder),
        }
        stack.enter_context(mock.patch.dict(os.environ, variables))
        # Ray reads these two on import, which the caller may already have done.
        for constant in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
            stack.enter_context(mock.patch(f"ray._private.ray_constants.{constant}", False))
        stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        yield


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Use the caller's Ray if there is one, else join `address`, else start a private one."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        if address == "local":
            stack.enter_context(loopback_only())
        import ray

        stack.callback(ray.shutdown)
        # Workers' output stays in Ray's logs, since stdout may be carrying JSON.
        options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address == "local":
            ray.init(address, include_dashboard=False, resources={"TPU": 0}, **options)
        else:
            try:
                ray.init(address, **options)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"No Ray cluster answers at '{address}': {error}") from error
        yield
