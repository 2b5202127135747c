"""Request size limits and per-key rate limiting."""

import time
from dataclasses import dataclass, field

from sojourn.core.api_keys import USER_SCOPE, ApiKey

MAX_BODY_BYTES = 8 << 20
MAX_UPLOAD_BYTES = 4 << 30
MAX_BATCH_ROWS = 10_000
MAX_K = 100
MAX_PLACES = 50_000
MAX_QUEUED_JOBS = 8
BURST_DURATION_S = 10


@dataclass
class RateLimiter:
    """One token bucket per API key. Each worker process has its own buckets."""

    rate_per_s: float
    user_rate_per_s: float
    # Maps a key id to its token count and the time of its last request.
    _buckets: dict[int, tuple[float, float]] = field(default_factory=dict)

    def get_rate(self, key: ApiKey) -> float:
        return self.user_rate_per_s if key.scope == USER_SCOPE else self.rate_per_s

    def try_acquire_token(self, key: ApiKey) -> bool:
        rate_per_s, current_time = self.get_rate(key), time.monotonic()
        token_count, last_request_time = self._buckets.get(key.id, (float("inf"), current_time))
        capacity = max(rate_per_s * BURST_DURATION_S, 1)
        token_count = min(token_count + rate_per_s * (current_time - last_request_time), capacity)
        self._buckets[key.id] = token_count - (token_count >= 1), current_time
        return token_count >= 1
