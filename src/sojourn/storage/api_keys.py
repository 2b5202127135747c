"""API keys of the HTTP server. Only hashes are stored, and a key is too long to recover from its hash."""

import secrets
from hashlib import sha256

from sqlalchemy import Connection, delete, insert, select, update

from sojourn.core.api_keys import SCOPES, USER_SCOPE, ApiKey
from sojourn.core.errors import InputError
from sojourn.core.keywords import validate_keywords
from sojourn.core.local_time import get_current_time, to_datetime
from sojourn.storage.database import Database
from sojourn.storage.schema import keys, status


@validate_keywords
class Keys:
    """The API keys of a workspace, available as `Workspace.keys`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # Keys by hash, valid while `status.revocations` equals the first element.
        self._key_cache: tuple[int, dict[str, ApiKey]] = 0, {}

    def make(self, scope: str, *, user: str | None = None, name: str | None = None) -> str:
        """Create an API key.

        Args:
            scope: The key's scope, which determines the routes that it may call.
            user: The user whose data the key may access. Required for the scope `"user"`, and only there.
            name: A label for listings.

        Returns:
            The secret, which cannot be retrieved again.

        Raises:
            InputError: `scope` is unknown, or `user` does not agree with it.

        Example:
            >>> secret = workspace.keys.make("user", user="ana", name="phone")
        """
        if scope not in SCOPES:
            raise InputError(f"Unknown `scope` '{scope}'. Choose from: {', '.join(SCOPES)}.", "scope")
        user = str(user).strip() if user is not None else None
        if (scope == USER_SCOPE) != bool(user):
            requirement = "is not allowed" if user else "is required"
            raise InputError(f"`user` {requirement} for a key with the scope '{scope}'.", "user")
        secret = "sj_" + secrets.token_urlsafe(32)
        row = {
            "hash": _hash_secret(secret),
            "scope": scope,
            "user": user,
            "name": name,
            "made_at": get_current_time(),
        }
        with self._database.begin_write() as connection:
            connection.execute(insert(keys), row)
        return secret

    def all(self) -> list[ApiKey]:
        """List the API keys.

        Returns:
            The keys in order of creation, without their secrets.

        Example:
            >>> key_ids = [key.id for key in workspace.keys.all()]
        """
        with self._database.begin_read() as connection:
            return _read_keys(connection)

    def revoke(self, key: int) -> None:
        """Revoke an API key. Running servers reject it from their next request.

        Args:
            key: The key's id, as listed by `all`.

        Raises:
            InputError: No key has this id.

        Example:
            >>> workspace.keys.revoke(1)
        """
        with self._database.begin_write() as connection:
            if key not in [api_key.id for api_key in _read_keys(connection)]:
                raise InputError(f"There is no key with the id {key}. `sojourn keys` lists the ids.", "key")
            connection.execute(delete(keys).where(keys.c.id == key))
            connection.execute(update(status).values(revocations=status.c.revocations + 1))

    def find(self, secret: str) -> ApiKey | None:
        """Look up an API key by its secret.

        Args:
            secret: The value that `make` returned.

        Returns:
            The key, or None if it is unknown or revoked.

        Example:
            >>> is_valid = workspace.keys.find(secret) is not None
        """
        digest, revocations = _hash_secret(secret), self._database.get_status().revocations
        if self._key_cache[0] != revocations:
            self._key_cache = revocations, {}
        keys_by_hash = self._key_cache[1]
        if digest not in keys_by_hash:
            with self._database.begin_read() as connection:
                keys_by_hash.update((digest, key) for key in _read_keys(connection, digest))
        return keys_by_hash.get(digest)


def _hash_secret(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()


def _read_keys(connection: Connection, digest: str | None = None) -> list[ApiKey]:
    query = select(keys).order_by(keys.c.id)
    rows = connection.execute(query if digest is None else query.where(keys.c.hash == digest))
    return [ApiKey(row.id, row.scope, row.user, row.name, to_datetime(row.made_at)) for row in rows]
