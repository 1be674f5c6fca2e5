"""Calls, returns, coroutines and errors: the steps of the state machine around the dispatch loop."""
