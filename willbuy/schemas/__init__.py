"""The contracts: events, messages and settings."""
