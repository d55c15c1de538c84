"""Calls the command line in this process."""

import contextlib
import io
import json
from dataclasses import dataclass

from edgedeploy.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    code = 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as done:
            code = done.code or 0
    return Outcome(code, out.getvalue(), err.getvalue())
