image:
  repository: registry.example.com/a2a-gateway

# Holds DATABASE_URL, GATEWAY_SECRET and SHOP_KEY.
existingSecret: a2a-gateway

config:
  public_url: https://agents.example.com
  public_grpc: agents.example.com:443
  retention: 30d
  agents:
    billing: http://billing:9000
    inventory: http://inventory:9000
  callers:
    shop:
      api_key: ${SHOP_KEY}
      agents: [billing, inventory]
