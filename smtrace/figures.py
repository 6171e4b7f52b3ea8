"""Figures as images, for notebooks and web pages."""

from base64 import b64encode
from io import BytesIO

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

NOTEBOOK_DPI, PAGE_DPI = 130, 160


class NotebookFigure(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := BytesIO(), format="png", dpi=NOTEBOOK_DPI)
        return image.getvalue()


def rasterize_figure(figure: Figure, dpi: float = PAGE_DPI) -> Image.Image:
    """Draw `figure` once, where `savefig` draws twice for a layout engine, and freeze its layout."""
    figure.set_dpi(dpi)
    (canvas := FigureCanvasAgg(figure)).draw()
    figure.set_layout_engine("none")
    return Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba()).convert("RGB")


def encode_image(image: Figure | Image.Image, compress_level: int = 3) -> str:
    """Return a figure or image as a data URI."""
    image = rasterize_figure(image) if isinstance(image, Figure) else image
    image.save(content := BytesIO(), "png", compress_level=compress_level)
    return "data:image/png;base64," + b64encode(content.getvalue()).decode()
