"""What all the page's figures share. Each is a PNG, so that its size does not grow with the data."""

import base64
import io
from typing import Any

from matplotlib.figure import Figure

WIDTH = 10.0
MOST_COLUMNS = 4


def panels(rows: int, columns: int, height: float) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(WIDTH, rows * height + 0.3), layout="constrained")
    figure.subplots(rows, columns, sharex=True)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
    return figure, figure.axes


def grid(count: int, height: float) -> tuple[Figure, list[Any]]:
    """That many panels, row by row, in rows that are as even as can be."""
    rows = -(-count // MOST_COLUMNS)
    columns = -(-count // rows)
    figure, axes = panels(rows, columns, height)
    for spare in axes[count:]:
        spare.remove()
    for lowest in axes[:count][-columns:]:
        lowest.tick_params(labelbottom=True)
    return figure, axes[:count]


def literal(name: str) -> str:
    """Matplotlib would read $...$ as mathematics, and hide a label that begins with an underscore."""
    return " " + name.replace("$", r"\$")


def png(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=96)
    return embed(file.getvalue(), "png")


def embed(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
