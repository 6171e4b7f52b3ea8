"""Peptide figures as a file and as panels that a page can wrap on a narrow screen."""

from pathlib import Path

from matplotlib.figure import Figure

from smtrace.figures import encode_image, rasterize_figure
from smtrace.io.output import write_atomically
from smtrace.report.panels import Panel

FIGURE_DPI = 200


def write_panels(figure: Figure, path: Path) -> list[Panel]:
    """Draw `figure` once, write it to `path` as PNG, and return an image of each of its subfigures."""
    image = rasterize_figure(figure, FIGURE_DPI)
    with write_atomically(path) as partial:
        image.save(partial, dpi=(FIGURE_DPI, FIGURE_DPI), compress_level=3)
    return [
        Panel(
            encode_image(image.crop((box.x0, image.height - box.y1, box.x1, image.height - box.y0))),
            box.width / FIGURE_DPI,
        )
        for box in (subfigure.bbox for subfigure in figure.subfigs)
    ]
