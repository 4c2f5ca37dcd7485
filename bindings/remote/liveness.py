"""Whether an address takes connections. Nothing is sent, so it costs the agent nothing."""

import asyncio
import errno

from bindings.transport import CONNECT_TIMEOUT, NO_CONNECTION

IDLE_CHECK_SECONDS = 10.0  # with the time to connect, an idle agent that has died is seen to be down within 15 s


async def connection_error(host: str, port: int | None) -> OSError | None:
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            _, writer = await asyncio.open_connection(host, port)
    except TimeoutError:
        return TimeoutError(NO_CONNECTION)
    except OSError as error:
        return error
    except UnicodeError as error:
        return OSError(errno.EINVAL, str(error))
    writer.close()
    return None
