"""Parsing of calendar dates in free-form text. All dates of a column share one date order."""

import re
from collections.abc import Sequence
from datetime import date

from sojourn.core.errors import InputError
from sojourn.io.options import DATE_ORDERS, ReadConfig

_MONTH_NAMES = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_MONTH_NUMBERS = {
    name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)
}
_IGNORED_TOKEN_PATTERN = re.compile(
    r"\b(MON|TUES?|WED(NES)?|THU(RS?)?|FRI|SAT(UR)?|SUN)(DAY)?\b|(?<=\d)(ST|ND|RD|TH|T)\b|\b(AT|OF)\b"
)
_DATE_ORDER_LABELS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
TWO_DIGIT_YEAR_PIVOT = 70


def _build_date(parts: Sequence[str], order: str) -> date | None:
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if not (year.isdecimal() and len(year) in (2, 4) and day.isdecimal() and len(day) <= 2):
        return None
    century = 0 if len(year) == 4 else 1900 if int(year) >= TWO_DIGIT_YEAR_PIVOT else 2000
    try:
        return date(century + int(year), _MONTH_NUMBERS.get(month) or int(month), int(day))
    except ValueError, OverflowError:
        return None


def _parse_in_each_order(text: str, has_explicit_order: bool) -> dict[str, date | None]:
    """Parse upper-case `text` in each date order. Unambiguous text gives the same date in all of them."""
    parts = re.findall(r"\d+|[^\W\d]+", _IGNORED_TOKEN_PATTERN.sub(" ", text))
    if len(parts) == 1 and len(parts[0]) == 8:
        parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
    if len(parts) != 3:
        return dict.fromkeys(DATE_ORDERS)
    if parts[0] in _MONTH_NUMBERS:
        return dict.fromkeys(DATE_ORDERS, _build_date(parts, "mdy"))
    if len(parts[0]) == 4 or parts[1] in _MONTH_NUMBERS:
        return dict.fromkeys(DATE_ORDERS, _build_date(parts, "ymd" if len(parts[0]) == 4 else "dmy"))
    # A two-digit year comes first only in dates with hyphens.
    return {
        order: _build_date(parts, order) if order != "ymd" or has_explicit_order or "-" in text else None
        for order in DATE_ORDERS
    }


def parse_dates(texts: Sequence[str], column_name: str, options: ReadConfig) -> list[date | None]:
    """Parse `texts`. An inferred order is stored in `options.date_order` for the file's later blocks."""
    candidates = [_parse_in_each_order(text, options.date_order is not None) for text in texts]
    order = options.date_order or _infer_date_order(texts, candidates, column_name)
    if any(dates_by_order["dmy"] != dates_by_order["mdy"] for dates_by_order in candidates):
        options.date_order = order
    return [dates_by_order[order] for dates_by_order in candidates]


def _infer_date_order(
    texts: Sequence[str], candidates: list[dict[str, date | None]], column_name: str
) -> str:
    parsed_dates = [
        (text, dates_by_order)
        for text, dates_by_order in zip(texts, candidates, strict=True)
        if any(dates_by_order.values())
    ]
    valid_orders = [
        order for order in DATE_ORDERS if all(dates_by_order[order] for _, dates_by_order in parsed_dates)
    ]
    if not valid_orders:
        examples = (
            next(text for text, dates_by_order in parsed_dates if not dates_by_order[order])
            for order in ("dmy", "mdy")
        )
        raise InputError(
            "The column '{}' mixes date orders: '{}' is not day first, and '{}' is not month first. "
            "Correct the dates, or set `date_order` to reject those in the other order.".format(
                column_name, *examples
            ),
            field="date_order",
        )
    for text, dates_by_order in parsed_dates:
        if len({dates_by_order[order] for order in valid_orders}) > 1:
            choices = " or ".join(f"{order} ({_DATE_ORDER_LABELS[order]})" for order in valid_orders)
            raise InputError(
                f"The dates in the column '{column_name}', such as '{text}', are ambiguous. "
                f"Set `date_order` to {choices}.",
                field="date_order",
            )
    return valid_orders[0]
