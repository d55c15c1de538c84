"""The text of Script nodes. A camera runs it in a Python 3.9 that has only a part of the standard library."""
