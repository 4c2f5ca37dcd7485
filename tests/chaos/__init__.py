"""Drives tasks through three replicas while everything under them fails, and checks what clients were told."""
