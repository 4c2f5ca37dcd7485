"""Keeps the frameworks and cloud SDKs from calling anything but loopback."""

import ctypes
import fcntl
import socket
import struct
import sys

_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1
_SWITCHES = [
    "OTEL_SDK_DISABLED",
    "LANGGRAPH_NO_VERSION_CHECK",
    "CREWAI_DISABLE_TELEMETRY",
    "CREWAI_DISABLE_VERSION_CHECK",
    "MASTRA_TELEMETRY_DISABLED",
    "AWS_EC2_METADATA_DISABLED",
]


def peer_environment(model_url: str) -> dict[str, str]:
    """Telemetry is off. The model's server stands in for metadata services and the web, and answers them with 404."""
    address = model_url.removeprefix("http://")
    return dict.fromkeys(_SWITCHES, "true") | {
        "DO_NOT_TRACK": "1",
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGSMITH_TRACING": "false",
        "CREWAI_TRACING_ENABLED": "false",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": model_url,
        "GCE_METADATA_HOST": address,
        "GCE_METADATA_IP": address,
        "IDENTITY_ENDPOINT": model_url,
        "https_proxy": model_url,
        "no_proxy": "127.0.0.1,localhost",
        "MODEL_URL": model_url,
        "OPENAI_BASE_URL": f"{model_url}/v1",
        "OPENAI_API_KEY": "unused",
    }


def leave_network() -> None:
    """Give this thread, and all that it starts, a network with only loopback. It has no effect unless root on Linux."""
    if sys.platform == "linux" and ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
