"""Runs inside a captured program, and holds its compiled calls to eager on the same live state.

`recorder` follows each call, `sampling` chooses those to judge, and `call_hearings` starts their
judges. A `twin`, which is a fork in a `sandbox`, runs eager and does the `judging`. Without forks,
a function runs `in_place` and a graph `on_copies`. Only a failure leads to `copying`.
"""
