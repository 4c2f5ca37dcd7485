"""grpcio's private names. They only make a busy gateway quicker, so each use has a way without them."""

import inspect
import logging
from collections.abc import Mapping
from importlib import import_module
from operator import attrgetter
from typing import Any

log = logging.getLogger(__name__)


def internals(purpose: str, needed: Mapping[str, str | None]) -> Any:
    """grpcio's C module, or None unless it has each `needed` name, with exactly those parameters if any are given."""
    try:
        module = import_module("grpc._cython.cygrpc")
        for name, parameters in needed.items():
            found = attrgetter(name)(module)
            if parameters is not None and ", ".join(inspect.signature(found).parameters) != parameters:
                raise TypeError(f"{name} has other parameters")
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        log.warning("This version of grpcio does not allow %s, so gRPC is slower under load: %s", purpose, error)
        return None
    return module
