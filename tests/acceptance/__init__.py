"""What users are promised, checked from outside: the official SDK, a gateway process, PostgreSQL and an agent."""
