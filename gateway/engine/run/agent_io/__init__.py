"""A run's exchanges with its agent. They wait, retry and read; what they learn, they hand to the driver."""
