"""API key scopes, and the metadata of a key."""

from dataclasses import dataclass
from datetime import datetime

SCOPES = OPERATOR_SCOPE, APP_SCOPE, USER_SCOPE = "operator", "app", "user"


@dataclass(frozen=True)
class ApiKey:
    id: int
    scope: str
    user: str | None
    name: str | None
    made_at: datetime
