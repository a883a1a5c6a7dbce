"""Builds HTML in which every interpolated value is escaped, unless it is itself markup."""

import html
import importlib.resources
from collections.abc import Iterable, Sequence
from string.templatelib import Template

from aqml._utils.terminal import escape_control_characters


class Markup(str):
    __slots__ = ()


class NumberText(str):
    """Text that a table aligns as a number."""

    __slots__ = ()


def render_html(template: Template) -> Markup:
    """A list is rendered item by item, and None as nothing."""
    return Markup(
        "".join(
            part if isinstance(part, str) else _escape_value(part.value, part.format_spec)
            for part in template
        )
    )


def _escape_value(value: object, number_format: str = "") -> str:
    if isinstance(value, Markup):
        return value
    if isinstance(value, list):
        return "".join(map(_escape_value, value))
    return "" if value is None else html.escape(escape_control_characters(format(value, number_format)))


def format_number(value: object) -> str:
    if isinstance(value, float):
        if value != value:
            return "–"
        if 0 < abs(value) <= 1:
            return f"{value:.3f}"
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "–" if value is None else f"{value:,}" if type(value) is int else str(value)


def render_table(
    headers: Sequence[object],
    rows: Iterable[Sequence[object]],
    highlighted_row: int | None = None,
    is_wrapped: bool = False,
) -> Markup:
    def render_cell(value: object) -> Markup:
        css_class = "number" if isinstance(value, int | float | NumberText) or value is None else "text"
        return render_html(
            t'<td class="{css_class}">{value if isinstance(value, Markup) else format_number(value)}</td>'
        )

    body = [
        render_html(
            t'<tr class="{"marked" if index == highlighted_row else ""}">{[render_cell(value) for value in row]}</tr>'
        )
        for index, row in enumerate(rows)
    ]
    head = [render_html(t"<th>{name}</th>") for name in headers]
    classes = "scroll wrapped" if is_wrapped else "scroll"
    return render_html(
        t'<div class="{classes}"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    )


def render_section(title: str, explanation: str, *content: Markup | None, wide: bool = False) -> Markup:
    return render_html(
        t'<section class="{"wide" if wide else ""}"><h2>{title}</h2><p>{explanation}</p>{list(content)}</section>'
    )


def render_page(title: str, *content: Markup | None) -> str:
    style = Markup(importlib.resources.read_text(__package__, "style.css"))
    return render_html(t"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,"><title>{title}</title><style>{style}</style></head>
<body><main><h1>{title}</h1>{list(content)}</main></body></html>
""")


def render_iframe(document: str) -> str:
    """Wrap `document` for a notebook, so that its CSS does not apply to the notebook."""
    style = "width:100%;height:760px;border:0"
    return f'<iframe sandbox title="aqml report" style="{style}" srcdoc="{html.escape(document)}"></iframe>'
