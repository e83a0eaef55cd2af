"""The report: one HTML file that needs nothing else, and the same findings as JSON."""

import os
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel, Field

from tocsin.atomic import check_output, replacing
from tocsin.errors import TocsinError
from tocsin.evaluation.drawing import WIDTH, lay_out
from tocsin.evaluation.metrics import LOWER_IS_BETTER
from tocsin.evaluation.results import Plot, Result, Table
from tocsin.evaluation.views import View, written

FORMAT_VERSION = 1


class Report(BaseModel):
    """A study's own notes, tables and plots come first, then each experiment in full."""

    version: int = FORMAT_VERSION
    tocsin: str = Field(default_factory=lambda: version("tocsin"))
    title: str
    notes: list[str] = []
    tables: list[Table] = []
    plots: list[Plot] = []
    results: list[Result] = []

    def to_json(self) -> str:
        return self.model_dump_json()

    def to_html(self) -> str:
        from jinja2 import Environment, PackageLoader, StrictUndefined

        pages = Environment(
            loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
        )
        pages.globals |= {"lay_out": lay_out, "written": written, "WIDTH": WIDTH, "LOWER_IS_BETTER": LOWER_IS_BETTER}
        return pages.get_template("report.html").render(report=self, views=[View(own) for own in self.results])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `path`, which ends in .html, and the JSON beside it."""
        html, json = report_paths(Path(path))
        with replacing(html) as page, replacing(json) as data:
            page.write_text(self.to_html(), "utf-8")
            data.write_text(self.to_json(), "utf-8")


def report_paths(path: Path, inputs: tuple[Path, ...] = ()) -> tuple[Path, Path]:
    """Where the HTML and the JSON go, once it is clear that both can be written."""
    if path.suffix.lower() != ".html":
        raise TocsinError(f"end the report's name in .html, not {path.name}; the JSON is written beside it")
    paths = path, path.with_suffix(".json")
    for output in paths:
        check_output(output, inputs)
    return paths
