"""The figures of a trace result, cut into panels that a page can wrap on a narrow screen."""

from itertools import pairwise
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, BboxBase
from PIL import Image

from smtrace import plot
from smtrace.analysis.conditions import split_conditions
from smtrace.figures import PAGE_DPI, encode_image, rasterize_figure
from smtrace.io.results import InferenceData
from smtrace.plot.experiments import list_experiment_figures

EXPERIMENT_PANEL_SIZE = (4.0, 2.8)  # inches


class Panel(NamedTuple):
    uri: str
    width: float  # inches


class Figures(NamedTuple):
    summaries: dict[str, list[list[Panel]]]  # the rows of `plot.summary` by condition, which may be ""
    experiments: list[tuple[str, Panel]]  # with their captions
    first_summary: Image.Image
    pages: list[Figure]  # all of the above, uncut


def build_panel(figure: Figure) -> Panel:
    return Panel(encode_image(rasterize_figure(figure)), figure.get_figwidth())


def _split_panels(figure: Figure, image: Image.Image) -> list[list[Panel]]:
    """Return the panels of each row of `plot.summary`, cropped from its `image`."""
    trace_row, *rows = figure.subfigs
    boxes = [[trace_row.bbox]]
    for row in rows:
        edges = [0, *(ax.get_tightbbox().x0 - 2 for ax in row.axes[1:]), image.width]  # type: ignore[union-attr]
        boxes.append([Bbox([[x0, row.bbox.y0], [x1, row.bbox.y1]]) for x0, x1 in pairwise(edges)])

    def crop_panel(box: BboxBase) -> Panel:
        part = image.crop((box.x0, image.height - box.y1, box.x1, image.height - box.y0))
        return Panel(encode_image(part.reduce(max(round(figure.dpi / PAGE_DPI), 1))), box.width / figure.dpi)

    return [list(map(crop_panel, row)) for row in boxes]


def draw_figures(idata: InferenceData, dpi: int) -> Figures:
    """Draw the summary of each condition, the first at `dpi`, and the experiment's panels."""
    summaries, experiments, pages = {}, [], []
    images: list = []
    for condition, part in split_conditions(idata).items():
        pages.append(figure := plot.summary(part))
        images.append(image := rasterize_figure(figure, PAGE_DPI if images else dpi))
        summaries[condition] = _split_panels(figure, image)
    for caption, draw in list_experiment_figures(idata).values():
        pages.append(figure := Figure(EXPERIMENT_PANEL_SIZE, layout="constrained"))
        draw(idata, ax=figure.add_subplot())
        experiments.append((caption, build_panel(figure)))
    return Figures(summaries, experiments, images[0], pages)
