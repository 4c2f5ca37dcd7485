"""`make run`: the example agents with a gateway in front of them, until Ctrl-C. Arguments go to `a2a-gateway serve`."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from service.cli import commands
from service.cli import main as cli
from service.config.addresses import Address
from service.errors import StartError
from service.process.listeners import claim
from storage.embedded import tethered

AGENTS = {"stock": "examples.stock_checker", "hotel": "examples.hotel_booker"}
SERVE = ["serve", "--config", str(Path(__file__).with_name("gateway.yaml")), *sys.argv[1:]]


def welcome(http: Address, grpc: Address) -> str:
    def message(text: str) -> dict[str, object]:
        return {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": text}]}}

    client = shlex.quote(os.path.relpath(Path(sys.executable).with_name("a2a-gateway")))
    stock = json.dumps(message("Do you have SKU-1001?"))
    hotel = json.dumps({"tenant": "hotel", **message("Book a hotel in Lisbon")})
    return f"""
The gateway is running, with two agents behind it. Ask one over HTTP:

  curl http://{http}/stock/message:send -H 'Content-Type: application/json' -H 'A2A-Version: 1.0' \\
    -d '{stock}'

Stream from the other over gRPC, with the gateway's own client or with grpcurl:

  {client} send hotel "Book a hotel in Lisbon" --binding grpc --url http://{http}

  grpcurl -plaintext \\
    -d '{hotel}' \\
    {grpc} lf.a2a.v1.A2AService/SendStreamingMessage

Or open http://{http}/-/console in a browser. Ctrl-C stops everything.
"""


def answers(address: Address) -> bool:
    """Whether a server has begun to speak HTTP. The gateway claims its port well before that."""
    with suppress(OSError), socket.create_connection(address, timeout=1) as connection:
        connection.sendall(b"GET /-/ready HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        return bool(connection.makefile("rb").read())
    return False


def run(processes: ExitStack) -> int:
    def start(*arguments: str) -> subprocess.Popen[bytes]:
        # In a session of its own, so that Ctrl-C comes here, and the gateway drains while its agents are still up.
        process = subprocess.Popen([sys.executable, "-m", *arguments], start_new_session=True)
        processes.enter_context(tethered(process.pid, signal.SIGTERM))
        processes.callback(process.wait)
        processes.callback(process.terminate)
        return process

    def wait_for(process: subprocess.Popen[bytes], address: Address) -> None:
        while not answers(address):
            if process.poll() is not None:
                raise StartError(f"Nothing came up on {address}; the reason is above.")
            time.sleep(0.1)

    config = commands.source_of(cli.parser().parse_args(SERVE)).load()
    http, grpc = Address.parse(config.service.listen.http), Address.parse(config.service.listen.grpc)
    ports = {
        module: Address.parse(config.agents[name].urls[0].removeprefix("http://")) for name, module in AGENTS.items()
    }
    # Whatever already has one of these ports would pass for ours below.
    claim(str(http), "Try: make run ARGS='--http 8081'")[0].close()
    for address in ports.values():
        claim(str(address), "Give the agent another port in examples/gateway.yaml.")[0].close()

    for agent, address in [(start(module, str(address.port)), address) for module, address in ports.items()]:
        wait_for(agent, address)
    gateway = start("service", *SERVE)
    wait_for(gateway, http)
    print(welcome(http, grpc), flush=True)
    return gateway.wait()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ExitStack() as started:
            sys.exit(run(started))
    except StartError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass
