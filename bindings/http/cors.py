"""Letting pages on the configured origins call the gateway from a browser."""

from collections.abc import Callable

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp


class CrossOrigin:
    """Gives the app to call: with no origins, the app itself. `origins` is asked each time, for reloads."""

    def __init__(self, app: ASGIApp, origins: Callable[[], tuple[str, ...]]) -> None:
        self._app, self._origins = app, origins
        self._built_for: tuple[str, ...] = ()
        self._wrapped = app

    def current(self) -> ASGIApp:
        if not (origins := self._origins()):
            return self._app
        if origins != self._built_for:
            # Credentials travel in headers that the page sets, so cookies and client certificates are not allowed.
            self._built_for = origins
            self._wrapped = CORSMiddleware(
                self._app,
                allow_origins=origins,
                allow_methods=["GET", "HEAD", "POST", "DELETE"],
                allow_headers=["*"],
                expose_headers=["*"],
                allow_private_network=True,
            )
        return self._wrapped
