"""Merging of frozen stays, whose fixes have been deleted, with stays detected in the remaining fixes."""

import numpy as np

from sojourn.core.local_time import MINUTE_US
from sojourn.mobility.trajectory import STAY_DTYPE, StayArray

MIN_REMAINDER_DURATION = 5 * MINUTE_US


def merge_frozen_stays(frozen_stays: StayArray, detected_stays: StayArray) -> StayArray:
    """Combine both arrays in time order.

    A detected stay extends an open frozen stay that it overlaps. Otherwise it is clipped to the time outside
    frozen stays.
    """
    if not len(frozen_stays):
        return detected_stays
    frozen_stays, remainders = frozen_stays.copy(), []
    for stay in detected_stays:
        overlapping_stays = frozen_stays[np.searchsorted(frozen_stays["end"], stay["start"], "right") :]
        overlapping_stays = overlapping_stays[: np.searchsorted(overlapping_stays["start"], stay["end"])]
        if (
            len(overlapping_stays)
            and overlapping_stays[-1]["open"]
            and stay["end"] >= overlapping_stays[-1]["end"]
        ):
            overlapping_stays[-1]["end"], overlapping_stays[-1]["open"] = stay["end"], stay["open"]
        for start, end in zip(
            [stay["start"], *overlapping_stays["end"]],
            [*overlapping_stays["start"], stay["end"]],
            strict=True,
        ):
            if end - start >= MIN_REMAINDER_DURATION:
                remainders.append(remainder := np.array([stay], STAY_DTYPE))
                remainder["start"], remainder["end"], remainder["silent"] = (
                    start,
                    end,
                    min(stay["silent"], end - start),
                )
    stays = np.concatenate([frozen_stays, *remainders], dtype=STAY_DTYPE)
    stays = stays[np.argsort(stays["start"])]
    stays["open"][:-1] = False
    return stays
