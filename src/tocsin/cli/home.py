"""The folder that holds a site's settings, store and models."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_HOME = Path(typer.get_app_dir("tocsin", force_posix=True))
HomeOption = Annotated[
    Path,
    typer.Option(
        "--home", envvar="TOCSIN_HOME", show_default="~/.tocsin", help="The folder of settings, store and models."
    ),
]
