"""Draws the README's chart: furcate's lead over the fastest peer, as bars."""

from .races import WEIGHTS, race

MODEL = "SmolLM2-1.7B"
PANELS = {"Prefill": "prompt", "One stream": "one stream", "Eight streams": "eight streams"}

# These are in pixels.
MARGIN = 16
LABELS_WIDTH = 110
PANEL_WIDTH = 220
HEADING_HEIGHT = 84
ROW_HEIGHT = 28
BAR_HEIGHT = 18
FOOTING_HEIGHT = 30
# The length of a bar whose ratio is 1.
UNIT = 50

BAR_COLOUR = "#0072b2"
INK = "#222"
FAINT_INK = "#666"


def text(x: float, y: float, words: str, style: str = f'fill="{INK}"') -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def middle_of_row(row: int) -> float:
    return HEADING_HEIGHT + (row + 0.5) * ROW_HEIGHT


def panel(left: int, title: str, workload: str) -> list[str]:
    shapes = [text(left, HEADING_HEIGHT - 12, title, f'fill="{INK}" font-weight="bold"')]
    for row, weights in enumerate(WEIGHTS):
        lead = race(MODEL, weights, workload).figure("furcate is")
        top = middle_of_row(row) - BAR_HEIGHT / 2
        size = f'width="{lead * UNIT:.1f}" height="{BAR_HEIGHT}"'
        shapes.append(f'<rect x="{left}" y="{top:.0f}" {size} fill="{BAR_COLOUR}"/>')
        shapes.append(text(left + lead * UNIT + 6, middle_of_row(row), f"{lead:.2f}×"))
    bottom = HEADING_HEIGHT + len(WEIGHTS) * ROW_HEIGHT
    shapes.append(f'<path d="M{left + UNIT} {HEADING_HEIGHT}V{bottom}" stroke="{INK}" stroke-dasharray="3"/>')
    shapes.append(text(left + UNIT, bottom + 12, "the peer", f'fill="{FAINT_INK}" text-anchor="middle"'))
    return shapes


def speed_chart() -> str:
    width = 2 * MARGIN + LABELS_WIDTH + len(PANELS) * PANEL_WIDTH
    height = HEADING_HEIGHT + len(WEIGHTS) * ROW_HEIGHT + FOOTING_HEIGHT
    title = "furcate's speed, as a multiple of the fastest peer's"
    hardware = race(MODEL, WEIGHTS[0], "prompt").label("hardware")
    # The rest of the hardware's description is furcate's precision.
    _, threads, processor, instructions, *_ = hardware.split(", ")
    shapes = [
        f"<title>{title}</title>",
        # A background keeps it legible on a dark page.
        f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
        text(MARGIN, 22, title, f'fill="{INK}" font-size="16" font-weight="bold"'),
        text(MARGIN, 43, f"{MODEL} on {processor}, {instructions}, {threads}", f'fill="{FAINT_INK}"'),
    ]
    for row, weights in enumerate(WEIGHTS):
        shapes.append(text(MARGIN, middle_of_row(row), weights.title))
    for index, (panel_title, workload) in enumerate(PANELS.items()):
        shapes += panel(MARGIN + LABELS_WIDTH + index * PANEL_WIDTH, panel_title, workload)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    font = 'font-family="sans-serif" font-size="13"'
    style = "<style>text { dominant-baseline: central }</style>"
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', style, *shapes, "</svg>\n"])
