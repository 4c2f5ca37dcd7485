# The two example agents. With no callers, the gateway serves one local user, on loopback only.
default_agent: stock

agents:
  stock: http://127.0.0.1:9001
  hotel: http://127.0.0.1:9002
