"""Priors on the size, opening hours and visit duration of place categories. None is fitted to data."""

import re
from functools import lru_cache
from typing import NamedTuple


class CategoryPrior(NamedTuple):
    radius_m: float  # Typical distance of a visitor from the catalogue position.
    opening_hour: float
    closing_hour: float
    median_duration_minutes: float
    log_duration_std: float


DEFAULT_PRIOR = CategoryPrior(25, 7, 23, 40, 1.4)
UNLISTED_PRIOR = CategoryPrior(0, 0, 24, 90, 1.8)  # Homes, workplaces and other uncatalogued places.

# The first entry that shares a word with the category applies.
_PRIORS_BY_KEYWORDS = {
    "home house residence residential apartment dormitory": CategoryPrior(25, 0, 24, 420, 1.4),
    "hotel motel hostel guest lodging resort chalet camp campground": CategoryPrior(35, 0, 24, 300, 1.6),
    "airport": CategoryPrior(120, 0, 24, 70, 0.9),
    "fuel gas petrol charging atm wash": CategoryPrior(20, 0, 24, 8, 0.7),
    "station terminal subway metro platform stop ferry": CategoryPrior(50, 5, 24, 10, 0.9),
    "fast takeaway ice bakery deli kiosk": CategoryPrior(12, 6, 23, 15, 0.8),
    "cafe café coffee tea": CategoryPrior(12, 6.5, 21, 30, 0.9),
    "nightclub club": CategoryPrior(15, 21, 29, 150, 0.7),
    "bar pub brewery biergarten lounge": CategoryPrior(12, 16, 26, 90, 0.8),
    "restaurant diner food pizza steakhouse canteen cafeteria bistro": CategoryPrior(12, 11, 23, 55, 0.7),
    "bank post pharmacy drugstore bureau laundry": CategoryPrior(12, 8, 20, 13, 0.8),
    "mall market marketplace": CategoryPrior(60, 8, 22, 55, 0.9),
    "supermarket grocery store shop bookshop bookstore convenience": CategoryPrior(20, 8, 22, 22, 0.8),
    "hairdresser salon barber spa dentist doctors doctor clinic veterinary": CategoryPrior(
        12, 8, 20, 45, 0.7
    ),
    "hospital": CategoryPrior(70, 0, 24, 100, 1.2),
    "university college campus": CategoryPrior(90, 7, 23, 160, 1.1),
    "school kindergarten childcare": CategoryPrior(45, 7, 19, 90, 1.6),
    "office work coworking factory studio embassy townhall courthouse": CategoryPrior(30, 7, 21, 240, 1.0),
    "gym fitness pool swimming sports yoga": CategoryPrior(20, 6, 23, 70, 0.5),
    "cinema theatre theater concert stadium arena": CategoryPrior(35, 11, 25, 135, 0.4),
    "museum gallery library castle arts": CategoryPrior(35, 9, 20, 80, 0.8),
    "park garden zoo beach attraction viewpoint monument memorial ruins picnic": CategoryPrior(
        80, 6, 22, 35, 1.1
    ),
    "worship church mosque temple synagogue": CategoryPrior(25, 6, 22, 55, 0.8),
}
_KEYWORD_SETS = [(set(words.split()), prior) for words, prior in _PRIORS_BY_KEYWORDS.items()]
_NON_RESIDENTIAL_KEYWORDS = {"store", "shop", "noodle", "steak", "funeral", "guest", "opera", "coffee", "tea"}


@lru_cache(maxsize=4096)
def get_category_prior(category: str | None) -> CategoryPrior:
    words = set(re.findall(r"[^\W_]+", (category or "").lower()))
    if words & _NON_RESIDENTIAL_KEYWORDS:
        words -= {"home", "house"}
    return next((prior for keywords, prior in _KEYWORD_SETS if keywords & words), DEFAULT_PRIOR)
