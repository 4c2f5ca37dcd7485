"""The breadth and growth set. Each section fills one table and judges it."""

from benchmarks.growth import (
    agents,
    bridges,
    crowd,
    fanout,
    history,
    isolation,
    large,
    operations,
    pairings,
    sizes,
    startup,
    streams,
    webhooks,
)
from benchmarks.growth.options import Section

SECTIONS: dict[str, Section] = {
    "operations": operations.measure,
    "pairings": pairings.measure,
    "bridges": bridges.measure,
    "sizes": sizes.measure,
    "streams": streams.measure,
    "crowd": crowd.measure,
    "startup": startup.measure,
    "agents": agents.measure,
    "subscribers": fanout.measure_subscribers,
    "replica": fanout.measure_replica,
    "webhooks": webhooks.measure,
    "history": history.measure,
    "isolation": isolation.measure,
    "large": large.measure,
}
