"""The report: one HTML page that needs no other file, no network and no script."""

import base64
import io
import platform
from collections.abc import Iterator
from importlib import metadata, resources

import jinja2

from bicpick.core.comparison import Comparison
from bicpick.core.display import in_reading_order, printable
from bicpick.core.errors import BicpickError
from bicpick.core.notes import listed
from bicpick.output import plots
from bicpick.version import __version__

MOST_MODELS = 15
_LARGEST_SVG = 600_000  # In bytes. A figure of more points than this holds is smaller and quicker as pixels.

_DEFINITIONS = {
    "bic": "BIC is p ln n \u2212 2 ln L (Schwarz 1978)",
    "aic": "AIC is 2p \u2212 2 ln L (Akaike 1974)",
    "aicc": "AICc is 2p \u2212 2 ln L + 2p(p + 1)/(n \u2212 p \u2212 1) (Hurvich and Tsai 1989)",
    "hqic": "HQIC is 2p ln ln n \u2212 2 ln L (Hannan and Quinn 1979)",
}
_WEIGHING = "is proportional to its prior weight times exp(\u2212delta/2), with delta its distance from the best score"
_WEIGHTS = {
    "probability": f"A model's probability {_WEIGHING}, and assumes that one of the candidates is right. Differences "
    "of 2, 6 and 10 are called positive, strong and very strong evidence (Kass and Raftery 1995).",
    "weight": f"A model's weight {_WEIGHING}. It measures relative support and is not a posterior probability.",
    None: "",
}


def render(comparison: Comparison, source: str | None = None) -> str:
    """`source` names the file that the data came from."""
    environment = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: in_reading_order(printable(str(value))),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    tables = comparison.report_tables(MOST_MODELS)
    return template.render(
        result=comparison,
        source=source,
        warnings=[note for note in comparison.notes if note.doubt],
        remarks=[note for note in comparison.notes if not note.doubt],
        figures=list(_figures(comparison)),
        findings=[table for table in tables if table.leads],
        sections={
            "Would the answer recur?": comparison.stability_tables(MOST_MODELS),
            "How the models compare": [table for table in tables if not table.leads],
        },
        methods=" ".join(filter(None, _methods(comparison))),
        version=__version__,
    )


def _figures(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """The name and the data address of each figure. As images, their text can do nothing to the page."""
    for kind in plots.figure_kinds(comparison.task):
        try:
            figure = plots.draw(comparison, kind)
        except BicpickError:  # This kind does not suit the result, as a density does not suit several columns.
            continue
        for file_format, media_type in (("svg", "image/svg+xml"), ("png", "image/png")):
            image = io.BytesIO()
            plots.save(figure, image, file_format)
            if image.tell() <= _LARGEST_SVG or file_format == "png":
                yield kind, f"data:{media_type};base64,{base64.b64encode(image.getvalue()).decode()}"
                break


def _methods(comparison: Comparison) -> Iterator[str]:
    yield comparison.methods()
    if definition := _DEFINITIONS.get(comparison.criterion):
        yield (
            f"{definition}, for p estimated parameters, n = {comparison.n_obs:,} observations and maximised "
            "likelihood L with all its constants; lower is better."
        )
    yield _WEIGHTS[comparison.ranked_by.weights]
    libraries = [f"{name} {metadata.version(name)}" for name in ("NumPy", "SciPy", "Numba", "pandas")]
    yield f"Computed with bicpick {__version__} on {listed([f'Python {platform.python_version()}', *libraries])}."
    yield "No random seed was needed." if comparison.seed is None else f"The random seed was {comparison.seed}."
