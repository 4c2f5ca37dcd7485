"""The core: the model, the lifecycle, the engine and the ports it needs. No HTTP, gRPC or SQL."""
