"""The breadth and growth set. Each section fills one table and judges it."""

from benchmarks.growth import (
    agents,
    bridges,
    crowd,
    extremes,
    fanout,
    history,
    isolation,
    large,
    memory,
    operations,
    overload,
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
    "memory": memory.measure,
    "shedding": overload.measure_shedding,
    "pool": overload.measure_pool,
    "extremes": extremes.measure,
}
