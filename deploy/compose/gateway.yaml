# The config of docker-compose.yml. The gateway takes up an edit within a second or two.
public_url: http://127.0.0.1:8080
database: postgresql://gateway:${DATABASE_PASSWORD}@postgres/gateway
secret_key: ${GATEWAY_SECRET}
default_agent: stock

agents:
  stock: http://stock:9001
  hotel: http://hotel:9002

callers:
  demo:
    api_key: ${A2A_GATEWAY_API_KEY}
    agents: "*"
    operator: true
