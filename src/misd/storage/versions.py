"""The declared version of each costly stage. Such a stage reruns when its version changes, and
never because its code was moved or tidied.

tests/pipeline/test_behaviour.py holds each version to what it gives on fixed inputs. Raise one
when those outputs change on purpose.
"""

VERSIONS = {"download": 1, "embed": 1, "tune": 1}
