"""The comparison as an SVG bar chart: a panel for each workload, with its own linear scale."""

from html import escape

from benchmarks.speed import TARGETS, Samples, cell
from benchmarks.tables import figure
from benchmarks.wire.dialects import BINDINGS
from benchmarks.workloads import WORKLOADS

_COLOURS = {"gateway": "#1f6feb", "peer": "#d9822b", "memory": "#9aa4af"}
_WIDTH, _LEFT, _LONGEST, _BAR = 760, 110, 570, 13


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def _bar(x: float, y: float, width: float, target: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{_BAR - 2}" fill="{_COLOURS[target]}"/>'


def draw(samples: Samples) -> str:
    shapes = []
    for place, target in enumerate(_COLOURS):
        x = _LEFT + 150 * place
        shapes += [_bar(x, 16, 22, target), _text(x + 28, 26, TARGETS[target])]
    y = 36
    for row, work in WORKLOADS.items():
        scores = {
            (binding, target): work.score(samples[name])
            for binding in BINDINGS
            for target in _COLOURS
            if (name := cell(row, binding, target)) in samples
        }
        if not scores:
            continue
        title = f"{work.title}: {work.unit}, {'lower' if work.by_latency else 'higher'} is better"
        shapes.append(_text(16, y + 22, title, 'font-weight="bold" font-size="13"'))
        y += 32
        for binding, binding_name in BINDINGS.items():
            shapes.append(_text(_LEFT - 10, y + _BAR + 10, binding_name, 'text-anchor="end"'))
            for target in _COLOURS:
                if score := scores.get((binding, target)):
                    width = max(1, _LONGEST * score / max(scores.values()))
                    shapes += [_bar(_LEFT, y, width, target), _text(_LEFT + width + 5, y + 10, figure(score))]
                y += _BAR
            y += 7
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 10}" width="{_WIDTH}" role="img"'
        ' font-family="sans-serif" font-size="11" fill="#1f2328">\n'
        "<title>The gateway against a relay built on the official SDK</title>\n"
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
