"""Gunicorn on a socket that is already listening. `launch` starts this as a fresh process, with its plan as JSON."""

import gc
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gunicorn.app.base import BaseApplication

if TYPE_CHECKING:
    from flask import Flask


class Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, plan: dict[str, Any]) -> None:
        self._plan = plan
        super().__init__()

    def load_config(self) -> None:
        settings = {
            "bind": f"fd://{self._plan['socket']}",
            "certfile": self._plan["certificate"],
            "keyfile": self._plan["key"],
            "worker_class": "gthread",
            "workers": 1,
            "threads": 16,
            "timeout": 120,
            "graceful_timeout": 5,
            "loglevel": "warning",
            "forwarded_allow_ips": "",
            "control_socket_disable": True,
        }
        for name, value in settings.items():
            self.cfg.set(name, value)

    def load(self) -> "Flask":
        from tocsin.console.app import create_app

        app = create_app(Path(self._plan["home"]), hosts=self._plan["hosts"], tls=bool(self._plan["certificate"]))
        gc.freeze()  # so that no request waits while the collector walks the libraries' objects
        return app


if __name__ == "__main__":
    Server(json.loads(sys.argv[1])).run()
