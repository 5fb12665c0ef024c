"""Runs a user's script in a real `python SCRIPT` process, with the fixes on from its start."""
