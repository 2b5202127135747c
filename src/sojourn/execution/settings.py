"""Cluster connection settings."""

import re
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from os import PathLike
from os.path import expanduser
from pathlib import Path

from sojourn.core.durations import parse_duration
from sojourn.core.errors import InputError
from sojourn.core.keywords import validate_keywords

DEFAULT_WAIT = "30s"

_ADDRESS_PATTERN = re.compile(r"(?:(?:tcp|tls)://)?(?P<host>[\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}")
_LOOPBACK_HOST_PATTERN = re.compile(r"localhost|127(\.\d+){3}|\[::1\]")


@validate_keywords
@dataclass(frozen=True, init=False)
class Cluster:
    """Connection settings for a Dask scheduler. To use the defaults, pass the address alone as `cluster`.

    Args:
        address: The scheduler's address, as tcp://HOST:PORT or tls://HOST:PORT.
        shared_folder: A directory that the client and all workers access by the same path. See `folder`
            for the default.
        wait: How long to wait whenever the cluster has no worker, as a timedelta or text such as "30s".

    Raises:
        InputError: `address` or `wait` is invalid.

    Example:
        >>> cluster = sojourn.Cluster("tcp://127.0.0.1:8786", wait="2m")
        >>> sojourn.detect_stays("fixes", cluster=cluster)
    """

    address: str
    shared_folder: str | PathLike[str] | None  # The client and all workers access it by this path.
    wait: timedelta  # The timeout while the cluster has no worker. Also accepts text. The default is `30s`.

    def __init__(
        self,
        address: str,
        *,
        shared_folder: str | PathLike[str] | None = None,
        wait: timedelta | str = DEFAULT_WAIT,
    ) -> None:
        if not (isinstance(address, str) and _ADDRESS_PATTERN.fullmatch(address)):
            raise InputError(
                f"'{address}' is not a scheduler's address. Write `cluster` as tcp://HOST:PORT.",
                field="cluster",
            )
        # The fields are frozen, so they cannot be assigned.
        vars(self).update(address=address, shared_folder=shared_folder, wait=parse_duration(wait, "wait"))

    def folder(self) -> Path:
        """Get the directory through which the client and the workers exchange data.

        Returns:
            `shared_folder` if it is set. Otherwise the temporary directory for a loopback address, or the
            working directory for a remote one, since machines often share that but not the former.

        Example:
            >>> sojourn.Cluster("tcp://10.0.0.5:8786", shared_folder="/mnt/shared").folder()
            PosixPath('/mnt/shared')
        """
        if self.shared_folder is not None:
            return Path(expanduser(self.shared_folder)).absolute()  # noqa: PTH111 (Path raises on an unknown user)
        host = self.address.rpartition("://")[2].rpartition(":")[0]
        return Path(tempfile.gettempdir()) if _LOOPBACK_HOST_PATTERN.fullmatch(host) else Path.cwd()
