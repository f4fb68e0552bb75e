"""The topic that puts all of a stream's input in one order, and its archiving."""
