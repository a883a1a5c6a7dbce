"""Parses text cells as durations or times of day, in seconds."""

import re
from typing import Literal

# The meaning of a value with one colon, such as 7:05.
type DurationFormat = Literal["h:mm", "m:ss"]

_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?)?(?P<sign>-)?(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?"
    r"(?:[.,](?P<fraction>\d+))?(?: ?(?P<half>[ap])m)?"
)
_DECIMAL = r"\d+(?:\.\d+)?"
_ISO_8601 = re.compile(
    rf"p(?=.*\d)(?:({_DECIMAL})d)?(?:t(?:({_DECIMAL})h)?(?:({_DECIMAL})m)?(?:({_DECIMAL})s)?)?"
)
_COMPONENTS = re.compile(
    rf"(?=\d)(?:({_DECIMAL}) ?(?:d|days?),? ?)?(?:({_DECIMAL}) ?(?:h|hrs?|hours?),? ?)?"
    rf"(?:({_DECIMAL}) ?(?:m|mins?|minutes?),? ?)?(?:({_DECIMAL}) ?(?:s|secs?|seconds?))?"
)
_DAY_SECONDS = 86_400
_COMPONENT_SECONDS = (_DAY_SECONDS, 3600, 60, 1)


def parse_duration(text: str, duration_format: DurationFormat = "h:mm") -> float | None:
    """Return the seconds in normalised `text`, such as "0 days 07:05:00", "7:05 pm", "1h 30m" or "PT90M"."""
    if match := _CLOCK.fullmatch(text):
        first, second = int(match["first"]), int(match["second"])
        if match["half"]:
            first = first % 12 + 12 * (match["half"] == "p")
        if match["third"] or not (match["fraction"] or duration_format == "m:ss"):
            whole_seconds = 3600 * first + 60 * second + int(match["third"] or 0)
        else:
            whole_seconds = 60 * first + second
        seconds = whole_seconds + float(f"0.{match['fraction'] or 0}")
        return _DAY_SECONDS * int(match["days"] or 0) + (-seconds if match["sign"] else seconds)
    if match := _ISO_8601.fullmatch(text) or _COMPONENTS.fullmatch(text):
        return sum(
            float(count or 0) * size for count, size in zip(match.groups(), _COMPONENT_SECONDS, strict=True)
        )
    return None


def is_duration(text: str) -> bool:
    return parse_duration(text) is not None


def infer_duration_format(texts: list[str]) -> DurationFormat:
    """Return "m:ss" for a column that mixes values such as 59:30 and 1:02:03, as race times do."""
    matches = list(filter(None, map(_CLOCK.fullmatch, texts)))
    has_seconds = any(match["third"] or match["fraction"] for match in matches)
    exceeds_day = any(int(match["first"]) > 24 for match in matches if not match["third"])
    return "m:ss" if has_seconds and exceeds_day else "h:mm"
