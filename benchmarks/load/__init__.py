"""A closed-loop load generator that checks every reply."""
