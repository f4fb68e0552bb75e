"""The parts of a worker. `stream/app.py` wires them together."""
