"""Small SVG charts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aqml.report.markup import Markup, render_html

MAIN, ACCENT, THIRD, MUTED = "var(--main)", "var(--accent)", "var(--third)", "var(--muted)"
PALETTE = (MAIN, ACCENT, THIRD, "#9c36b5", "#e8a400", "#0c8599", "#c2255c", "#5c940d", "#7f5539", "#495057")
_HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 290, 66, 16, 10, 46
_CHARACTER_WIDTH = 8.5


def _format_tick(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if 10 * size <= abs(value) < 1e12 or (size <= abs(value) < 1e12 and value % size == 0):
            return f"{value / size:.4g}{suffix}"
    return f"{value + 0:.5g}"


@dataclass
class Axis:
    title: str
    values: Any  # the values that the range must cover
    log: bool = False
    format_tick: Callable[[float], str] = _format_tick
    n_ticks: int = 5

    def __post_init__(self) -> None:
        values = self._apply_scale(self.values)
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
        margin = (high - low) / 25 or abs(high) / 20 or 0.5
        self.low, self.high = low - margin, high + margin

    def _apply_scale(self, values: Any) -> Any:
        values = np.asarray(values, dtype=float)
        return np.log10(values.clip(1e-12)) if self.log else values

    def normalize(self, values: Any) -> Any:
        return ((self._apply_scale(values) - self.low) / (self.high - self.low)).clip(0, 1)

    def compute_ticks(self) -> list[float]:
        if self.log and self.high - self.low > 0.9:
            decades = range(
                math.floor(self.low), math.ceil(self.high) + 1, math.ceil((self.high - self.low) / 6)
            )
            factors = (1,) if self.high - self.low > 2.5 else (1, 3)
            ticks = [factor * 10.0**decade for decade in decades for factor in factors]
            return [tick for tick in ticks if self.low <= math.log10(tick) <= self.high]
        low, high = (10**self.low, 10**self.high) if self.log else (self.low, self.high)
        raw_step = (high - low) / self.n_ticks
        unit = 10 ** math.floor(math.log10(raw_step))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= 0.85 * raw_step)
        return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


@dataclass
class Chart:
    x: Axis
    y: Axis
    width: int = 460
    _marks: list[Markup] = field(default_factory=list)
    _legend: list[Markup] = field(default_factory=list)

    def add_points(
        self, xs: Any, ys: Any, colour: str, name: str = "", radius: float = 3, opacity: float = 0.7
    ) -> None:
        dots = [
            render_html(t'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}"/>')
            for x, y in self._convert_to_pixels(xs, ys)
        ]
        self._add_mark(
            render_html(t'<g fill="{colour}" opacity="{opacity}">{dots}</g>'), colour, name if dots else ""
        )

    def add_line(self, xs: Any, ys: Any, colour: str, name: str = "", dashed: bool = False) -> None:
        points, dashes = (
            " ".join(f"{x:.1f},{y:.1f}" for x, y in self._convert_to_pixels(xs, ys)),
            "5 4" if dashed else "none",
        )
        stroke = render_html(t'fill="none" stroke="{colour}" stroke-width="1.6" stroke-dasharray="{dashes}"')
        mark = t'<polyline points="{points}" {stroke}/>'
        self._add_mark(render_html(mark), colour, name)

    def add_horizontal_line(self, y: float, colour: str, name: str = "") -> None:
        self.add_line([-1e300, 1e300], [y, y], colour, name, dashed=True)

    def add_bars(self, xs: Any, ys: Any, colour: str, name: str, width: float) -> None:
        [(_, baseline_y)] = self._convert_to_pixels([0], [0])
        bars = [
            render_html(
                t'<rect x="{x - width / 2:.1f}" y="{y:.1f}" width="{width:.1f}" height="{baseline_y - y:.1f}"/>'
            )
            for x, y in self._convert_to_pixels(xs, ys)
        ]
        self._add_mark(render_html(t'<g fill="{colour}">{bars}</g>'), colour, name)

    def render(self, x_ticks: Sequence[float] | None = None) -> Markup:
        bottom, right, frame = _HEIGHT - _BOTTOM, self.width - _RIGHT, []
        for tick in self.y.compute_ticks():
            [(_, y)] = self._convert_to_pixels([0], [tick])
            frame.append(render_html(t'<path class="grid" d="M{_LEFT} {y:.1f}H{right}"/>'))
            frame.append(
                render_html(
                    t'<text x="{_LEFT - 6}" y="{y + 5:.1f}" text-anchor="end">{self.y.format_tick(tick)}</text>'
                )
            )
        for tick in x_ticks or self.x.compute_ticks():
            [(x, _)] = self._convert_to_pixels([tick], [0])
            label = self.x.format_tick(tick)
            x = min(x, self.width - _CHARACTER_WIDTH * len(label) / 2)  # or a long label is cut off
            frame.append(
                render_html(t'<text x="{x:.1f}" y="{bottom + 18}" text-anchor="middle">{label}</text>')
            )
        return render_html(
            t'<div class="scroll"><svg class="{"long" if self.width > 600 else ""}" role="img" '
            t'aria-label="{self.y.title} by {self.x.title}" viewBox="0 0 {self.width} {_HEIGHT}">{frame}{self._marks}'
            t'<text x="{(_LEFT + right) / 2}" y="{_HEIGHT - 6}" text-anchor="middle">{self.x.title}</text>'
            t'<text transform="translate(13 {bottom / 2}) rotate(-90)" text-anchor="middle">{self.y.title}</text>'
            t'</svg></div><p class="legend">{self._legend}</p>'
        )

    def _convert_to_pixels(self, xs: Any, ys: Any) -> list[tuple[float, float]]:
        pixel_xs = _LEFT + self.x.normalize(xs) * (self.width - _LEFT - _RIGHT)
        pixel_ys = _HEIGHT - _BOTTOM - self.y.normalize(ys) * (_HEIGHT - _BOTTOM - _TOP)
        return [
            (x, y) for x, y in zip(pixel_xs.tolist(), pixel_ys.tolist(), strict=True) if math.isfinite(x + y)
        ]

    def _add_mark(self, mark: Markup, colour: str, name: str) -> None:
        self._marks.append(mark)
        if name:
            self._legend.append(render_html(t'<span><i style="background:{colour}"></i>{name}</span>'))


def render_ranked_bars(names: Sequence[str], values: Sequence[float]) -> Markup:
    max_value = max([*values, 1e-12])
    rows = [
        render_html(
            t'<span>{name}</span><i style="width:{100 * max(0, value) / max_value:.1f}%"></i><span>{value:.0%}</span>'
        )
        for name, value in zip(names, values, strict=True)
    ]
    return render_html(t'<div class="bars">{rows}</div>')
