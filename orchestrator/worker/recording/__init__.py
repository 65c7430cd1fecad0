"""Runs inside a captured program, and saves its compiled calls as cases.

Imports here are relative: the program may have an `orchestrator` of its own, so this one is loaded
under another name.
"""
