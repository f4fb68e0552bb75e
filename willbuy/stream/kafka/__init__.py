"""Kafka's clients and topics. Every use of a library's private names is here."""
