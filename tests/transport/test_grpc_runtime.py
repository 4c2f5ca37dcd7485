import subprocess
import sys

from tests.harness import ROOT, free_port

# In a process of its own, since it must come before any other use of grpc.aio.
PROGRAM = """
import asyncio, fcntl, sys, termios, time
import grpc, uvloop
from bindings.grpc import runtime

async def main():
    backlogs, take = [], runtime._on_wakeups

    def noting(wakeups, handle):
        backlogs.append(int.from_bytes(fcntl.ioctl(wakeups, termios.FIONREAD, bytes(4)), sys.byteorder))
        take(wakeups, handle)

    runtime._on_wakeups = noting
    runtime.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{sys.argv[1]}") as channel:
        calls = [channel.unary_unary("/a/b")(b"", timeout=0.2, wait_for_ready=True) for _ in range(100)]
        await asyncio.sleep(0)
        time.sleep(1)  # the loop is busy, and the calls run out meanwhile
        await asyncio.gather(*calls, return_exceptions=True)
        await asyncio.sleep(0.05)
    print(max(backlogs), len(backlogs))

uvloop.run(main())
"""


def test_the_wakeups_that_grpc_sends_to_a_busy_loop_are_taken_in_one_turn():
    command = [sys.executable, "-c", PROGRAM, str(free_port())]
    backlog, turns = map(int, subprocess.check_output(command, cwd=ROOT, timeout=60).split())
    assert backlog > 50 > turns
