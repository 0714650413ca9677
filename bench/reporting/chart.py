"""The comparisons as an SVG of bar charts. Bars start at zero, and each panel has its own linear scale."""

from html import escape

from bench.reporting.results import Outcome, Results, number
from bench.systems import SYSTEMS

_PANELS = [
    ("far-single", "rate", "One submit per call, database 2 ms away", "runs/s, more is better"),
    ("far-latency", "p50", "Submit to job entry, database 2 ms away", "median ms, less is better"),
    ("far-bulk", "rate", "Bulk, database 2 ms away", "runs/s, more is better"),
    ("blocking", "rate", "Blocking jobs of 100 ms, 100 at once", "runs/s, more is better"),
    ("bulk", "rate", "Bulk, on loopback", "runs/s, more is better"),
    ("drain", "rate", "Drain a stored backlog, on loopback", "runs/s, more is better"),
    ("single", "rate", "One submit per call, on loopback", "runs/s, more is better"),
    ("latency", "p50", "Submit to job entry, on loopback", "median ms, less is better"),
    ("slow-bulk", "rate", "Bulk, 2 ms slower commits", "runs/s, more is better"),
    ("timers", "p50", "Timer lateness", "median ms, less is better"),
]
_PANEL_WIDTH = 440
_LABEL_WIDTH = 160
_BAR_WIDTH = 205
_MARGIN = 16
_TITLE_HEIGHT = 30
_ROW_HEIGHT = 22
_OURS = "#1f6feb"
_THEIRS = "#a3acb7"
_INK = "#1f2328"
_FAINT = "#59636e"


def _panel(outcomes: dict[str, Outcome], figure: str, title: str, unit: str) -> list[str]:
    values = {system: outcome.median(figure) for system, outcome in outcomes.items()}
    most = max(value or 0 for value in values.values())
    shapes = [
        f'<text y="14"><tspan font-weight="600">{escape(title)}</tspan>'
        f'<tspan dx="8" fill="{_FAINT}">{escape(unit)}</tspan></text>'
    ]
    for row, (system, value) in enumerate(values.items()):
        top = _TITLE_HEIGHT + row * _ROW_HEIGHT
        width = _BAR_WIDTH * value / most if value else 0
        colour = _THEIRS if SYSTEMS[system].is_peer else _OURS
        shapes += [
            f'<text x="{_LABEL_WIDTH - 8}" y="{top + 12}" text-anchor="end">{escape(SYSTEMS[system].title)}</text>',
            f'<rect x="{_LABEL_WIDTH}" y="{top}" width="{width:.1f}" height="15" fill="{colour}"/>',
            f'<text x="{_LABEL_WIDTH + width + 6:.1f}" y="{top + 12}">{number(value) or "failed"}</text>',
        ]
    return shapes


def draw(results: Results) -> str | None:
    """None if no workload that it shows was run."""
    panels = [(results[name], *rest) for name, *rest in _PANELS if name in results]
    if not panels:
        return None
    shapes = []
    top = _MARGIN
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, panel in enumerate(pair):
            shapes += [
                f'<g transform="translate({_MARGIN + column * _PANEL_WIDTH} {top})">',
                *_panel(*panel),
                "</g>",
            ]
        top += _TITLE_HEIGHT + _ROW_HEIGHT * max(len(panel[0]) for panel in pair) + _MARGIN
    width = 2 * _MARGIN + _PANEL_WIDTH * min(2, len(panels))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top}" viewBox="0 0 {width} {top}"'
            f' role="img" font-family="system-ui, sans-serif" font-size="12" fill="{_INK}">',
            "<title>Rota beside other Python job queues, with two workers each</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
