"""This folder goes on the PYTHONPATH of children, so nothing in it may hide another module."""
