"""Route matching for ids that can contain a slash."""

from urllib.parse import unquote

from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import Scope


class SingleSegmentRoute(APIRoute):
    """Unless the route is a GET, each path parameter must be one segment of the undecoded path.

    Routing sees the decoded path, where `{user:path}` cannot tell `42%2Fpins` from `42/pins`.
    """

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, child_scope = super().matches(scope)
        if match is not Match.NONE and "GET" not in (self.methods or ()):
            segments = set(map(unquote, scope["raw_path"].split(b"/")))
            if not segments.issuperset(child_scope["path_params"].values()):
                return Match.NONE, {}
        return match, child_scope
