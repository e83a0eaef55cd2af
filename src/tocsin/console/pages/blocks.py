"""The blocks that the guardrail has proposed, and what became of them."""

from typing import Annotated

from flask import Blueprint, url_for
from pydantic import BeforeValidator, Field
from werkzeug import Response

from tocsin.console.exchange import answer, asked, done, holder, home, summaries
from tocsin.settings import Strict, check
from tocsin.site import Query
from tocsin.site.blocks import Block, State

page = Blueprint("blocks", __name__)
_PAGE = 50


class _View(Strict):
    #: In a URL, with commas between.
    state: Annotated[tuple[State, ...], BeforeValidator(lambda written: written.split(","))] = ()
    offset: int = Field(default=0, ge=0, le=100_000)


def _held(block: Block) -> list[str]:
    """Why the rules want a person to look at a proposal first."""
    decision = home().responses.decision(block.incident) if block.state == "proposed" else None
    reasons = decision.reasons if decision else ()
    return [each.text for each in reasons if each.effect == "review" and each.address in (None, block.address)]


@page.get("/blocks")
def blocks() -> Response | str:
    site, view = home(), check(_View, asked(), "the filter")
    found = site.responses.blocks(states=view.state, limit=_PAGE + 1, offset=view.offset)
    titles = site.incidents.find(Query(ids=tuple(block.incident for block in found)), limit=_PAGE + 1)
    data = {
        "blocks": [block._asdict() | {"held": _held(block)} for block in found[:_PAGE]],
        "firewall": bool(site.settings.response.enforcers),
        "more": len(found) > _PAGE,
        "escalated": summaries(site.incidents.find(Query(ids=tuple(site.responses.escalated(limit=10))))),
    }
    return answer("blocks.html", data, titles=dict(titles.select("id", "title").iter_rows()), view=view, step=_PAGE)


@page.post("/blocks/<int:number>/approve")
def approve(number: int) -> Response:
    block = home().responses.approve(number, who=holder().name)
    undoing = url_for("blocks.undo", number=block.number)
    return done(f"Approved the block of {block.address}", block._asdict(), undo=undoing)


@page.post("/blocks/<int:number>/undo")
def undo(number: int) -> Response:
    block = home().responses.undo(number, who=holder().name)
    return done(f"The block of {block.address} is {block.state}", block._asdict())
