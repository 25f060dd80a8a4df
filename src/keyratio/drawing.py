"""What every picture needs: a figure with fonts for the user's text, and labels that do not collide."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from itertools import product
from pathlib import Path
from typing import Any

from keyratio.errors import UsageError, import_extra
from keyratio.storage.connection import StrPath
from keyratio.wording import warn

# Okabe and Ito's colours, each with its own dashes, so that no line depends on hue.
COLOURS = ("#000000", "#E69F00", "#009E73", "#0072B2", "#CC79A7", "#D55E00")
DASHES = (":", "--", "-.", "-", (0, (5, 1, 1, 1, 1, 1)), (0, (1, 3)))


def require_plottable(path: StrPath) -> None:
    """Fail before the work, rather than after it."""
    formats = import_extra("matplotlib.backend_bases", "plots").FigureCanvasBase.get_supported_filetypes()
    if Path(path).suffix[1:].lower() not in formats:
        raise UsageError(f"{path}: cannot tell the picture's format; end the name in .png, .svg or .pdf")
    if not Path(path).parent.is_dir():
        raise UsageError(f"{path}: its folder does not exist; create it first")


def _fonts_for(text: str) -> list[str]:
    """The default font, and installed ones for any characters that it lacks."""
    fonts = import_extra("matplotlib.font_manager", "plots")
    families, missing = ["DejaVu Sans"], set(map(ord, text))
    missing -= fonts.get_font(fonts.findfont(families[0])).get_charmap().keys()
    # Asking the system finds fonts that were installed after matplotlib made its list.
    for file in (
        sorted(fonts.findSystemFonts(), key=lambda file: ("Regular" not in file, "Sans" not in file, file))
        if missing
        else ()
    ):
        if not missing:
            break
        try:
            font = fonts.get_font(file)
            if missing & font.get_charmap().keys():
                fonts.fontManager.addfont(file)
                families.append(font.family_name)
                missing -= font.get_charmap().keys()
        except (RuntimeError, OSError):
            continue  # such as a bitmap font
    if missing:
        some = "".join(map(chr, sorted(missing)[:10]))
        warn(f"no installed font has {some}; install one, such as Noto, or write an .svg")
    return families


@contextmanager
def canvas(path: StrPath | None, text: str, width: float, height: float) -> Iterator[Any]:
    """A figure that is saved, if there is a path, when the block ends. `text` is the user's text that it will show."""
    if path is not None:
        require_plottable(path)
    style = {
        "font.family": _fonts_for(text),
        "text.parse_math": False,
        "text.usetex": False,
        "svg.fonttype": "none",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    with import_extra("matplotlib", "plots").rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = import_extra("matplotlib.figure", "plots").Figure((width, height), layout="constrained")
        figure._repr_png_ = partial(_as_png, figure)  # a notebook shows other figures only once pyplot is imported
        yield figure
        try:
            figure.draw_without_rendering() if path is None else figure.savefig(path, dpi=130)
        except OSError as error:
            raise UsageError(f"{path}: cannot write it ({error.strerror}); check the folder") from None


def _as_png(figure: Any) -> bytes:
    figure.savefig(picture := BytesIO(), format="png")
    return picture.getvalue()


def label_points(axes: Any, points: Sequence[tuple[float, float, str, str]]) -> None:
    """Each is x, y, text and colour. A label takes the nearest free place, and is left out if there is none."""
    axes.figure.draw_without_rendering()
    frame, box = axes.get_window_extent(), import_extra("matplotlib.transforms", "plots").Bbox
    taken = [box([at - 5, at + 5]) for at in axes.transData.transform([point[:2] for point in points] or [(1, 1)])]
    taken += [axes.get_legend().get_window_extent()]
    offsets = sorted(product((7, -7, 30, -30, 60, -60), range(-72, 73, 6)), key=lambda at: at[0] ** 2 + at[1] ** 2)
    for x, y, text, colour in points:
        note = axes.annotate(text, (x, y), (0, 0), textcoords="offset points", fontsize=8, color=colour, va="center")
        note.set(in_layout=False, bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.5})
        for offset in offsets:
            note.set(position=offset, ha="left" if offset[0] > 0 else "right")
            area = note.get_window_extent().padded(1)
            if frame.count_contains(area.corners()) == 4 and not area.count_overlaps(taken):
                taken.append(area)
                line = {"arrowstyle": "-", "color": colour, "linewidth": 0.4, "shrinkA": 0, "shrinkB": 3}
                axes.annotate("", (x, y), offset, textcoords="offset points", arrowprops=line).set_in_layout(False)
                break
        else:
            note.remove()
