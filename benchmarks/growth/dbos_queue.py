"""python dbos_queue.py DSN CONCURRENCY POLLING_SECONDS TASKS SECONDS: prints how many workflows a second DBOS drains.

It runs in an environment of its own. Each workflow has one step, which does nothing, so it calls no agent.
"""

import importlib
import sys
import threading
import time


def drain_rate(dsn: str, concurrency: int, polling: float, tasks: int, seconds: float) -> float:
    dbos = importlib.import_module("dbos").DBOS  # the project's own environment lacks it
    dbos(config={"name": "bench", "system_database_url": dsn, "enable_otlp": False, "log_level": "ERROR"})
    released = threading.Event()
    ended: list[float] = []
    step = dbos.step(name="nothing")(lambda: None)

    def work() -> None:
        released.wait()  # the first few hold the slots while the rest are enqueued
        step()
        ended.append(time.monotonic())

    workflow = dbos.workflow()(work)
    dbos.launch()
    queue = dbos.register_queue("bench", global_concurrency=concurrency, polling_interval_sec=polling)
    for _ in range(tasks):
        queue.enqueue(workflow)
    released.set()
    began = time.monotonic()
    while len(ended) < tasks and time.monotonic() < began + seconds:
        time.sleep(0.05)
    rate = (len(ended) - concurrency) / (ended[-1] - began)
    dbos.destroy()
    return rate


if __name__ == "__main__":
    dsn, concurrency, polling, tasks, seconds = sys.argv[1:]
    print(drain_rate(dsn, int(concurrency), float(polling), int(tasks), float(seconds)))
