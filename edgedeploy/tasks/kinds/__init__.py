"""A file for each kind of task, named as the recipe's `task.kind` is, with one subclass of `Task`.

The file of the same name in standalone/results/ turns its decoded tensors into a result, and draws that.

A recipe is checked against their keys, and an unchanged rebuild loads no numerical library.
So they import none at the top.
"""
