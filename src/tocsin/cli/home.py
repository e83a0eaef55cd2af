"""The folder that holds a site's settings, store and models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli.terminal import say

if TYPE_CHECKING:
    from tocsin.site import Home

DEFAULT_HOME = Path(typer.get_app_dir("tocsin", force_posix=True))
HomeOption = Annotated[
    Path,
    typer.Option(
        "--home", envvar="TOCSIN_HOME", show_default="~/.tocsin", help="The folder of settings, store and models."
    ),
]


def open_home(path: Path, *, create: bool = True) -> "Home":
    """Say so if this makes a home, since its name may have been mistyped."""
    from tocsin.site import Home

    site = Home(path, create=create)
    if site.is_new:
        say(f"Made a new, empty store in {site.path}. If you meant another home, name it with --home.")
    return site
