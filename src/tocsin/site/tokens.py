"""Named tokens for the console. The store keeps their digests alone, so a copy of it lets nobody in."""

import hashlib
import re
import secrets
from typing import Literal, NamedTuple, get_args

from tocsin.errors import TocsinError
from tocsin.site.store import Store

Role = Literal["viewer", "analyst", "responder"]
#: Each may do what those before it may.
ROLES: tuple[Role, ...] = get_args(Role)
SIGN_IN_SECONDS = 7 * 86_400

#: Programs write these in the log of actions, so no person may pass for one.
_RESERVED = ("watch", "hub", "demo", "me", "nobody")
_VALID = "tokens.digest IS NOT NULL AND coalesce(tokens.expires > :now, 1)"


class Holder(NamedTuple):
    name: str
    role: Role

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


class Issued(NamedTuple):
    name: str
    role: Role
    issued: float
    expires: float | None
    state: Literal["valid", "expired", "revoked"]


class Tokens:
    def __init__(self, store: Store) -> None:
        self._store = store

    def issued(self) -> list[Issued]:
        rows = self._store.rows(
            f"SELECT name, role, issued, expires, iif({_VALID}, 'valid', iif(digest IS NULL, 'revoked', 'expired')) "
            "FROM tokens ORDER BY name",
            {"now": self._store.clock()},
        )
        return [Issued(*row) for row in rows]

    def issue(self, name: str, role: Role, *, who: str, expires: float | None = None, replace: bool = False) -> str:
        """Returns the token, which cannot be seen again."""
        store, token = self._store, f"tocsin_{secrets.token_hex(24)}"
        if not is_name(name):
            raise TocsinError(
                f"{name!r} cannot name a token: use up to 64 small letters, digits and . _ @ -, "
                f"and none of {', '.join(_RESERVED)}"
            )
        if role not in ROLES:
            raise TocsinError(f"there is no role {role!r}; choose from {', '.join(ROLES)}")
        if expires is not None and expires <= store.clock():
            raise TocsinError("the token would have expired already")
        with store.writing():
            if not replace and any((held.name, held.state) == (name, "valid") for held in self.issued()):
                raise TocsinError(f"{name} has a token already; revoke it, or add --replace")
            store.run(
                "REPLACE INTO tokens VALUES (?, ?, ?, ?, ?)", [name, role, _digest(token), store.clock(), expires]
            )
            store.log(who, "access", f"issued a token to {name}, as {role}")
        return token

    def revoke(self, name: str, *, who: str) -> None:
        """Every browser that signed in with it is signed out."""
        with self._store.writing():
            if not self._store.run("UPDATE tokens SET digest = NULL WHERE name = ? AND digest IS NOT NULL", [name]):
                raise TocsinError(f"{name} has no token")
            self._store.log(who, "access", f"revoked the token of {name}")

    def holder(self, token: str) -> Holder | None:
        return self._holder("tokens WHERE digest = :digest", token)

    def sign_in(self, token: str) -> str | None:
        """A secret for one browser's cookie, so that the cookie is not the token. None if the token is not valid."""
        store, secret = self._store, secrets.token_hex(32)
        if not (holder := self.holder(token)):
            return None
        with store.writing():
            store.run("DELETE FROM sign_ins WHERE expires <= ?", [store.clock()])
            row = [_digest(secret), _digest(token), store.clock() + SIGN_IN_SECONDS]
            store.run("INSERT INTO sign_ins VALUES (?, ?, ?)", row)
            store.log(holder.name, "access", "signed in")
        return secret

    def signed_in(self, secret: str) -> Holder | None:
        joined = "sign_ins JOIN tokens ON tokens.digest = token"
        return self._holder(f"{joined} WHERE sign_ins.digest = :digest AND sign_ins.expires > :now", secret)

    def sign_out(self, secret: str) -> None:
        self._store.run("DELETE FROM sign_ins WHERE digest = ?", [_digest(secret)])

    def _holder(self, where: str, secret: str) -> Holder | None:
        values = {"digest": _digest(secret), "now": self._store.clock()}
        rows = self._store.rows(f"SELECT name, role FROM {where} AND {_VALID}", values)
        return Holder(*rows[0]) if rows else None


def is_name(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9][a-z0-9._@-]{0,63}", name)) and name not in _RESERVED


def _digest(secret: str) -> bytes:
    """The secrets are random and long, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).digest()
