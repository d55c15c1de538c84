from __future__ import annotations

import dataclasses

from edgedeploy.cli.common import Json, say_json, say_table


def command(as_json: Json = False) -> None:
    """Show which tools are ready, and how to get the others. It installs nothing."""
    from edgedeploy.pipeline.doctor import examine

    findings = examine()
    if as_json:
        return say_json([dataclasses.asdict(finding) for finding in findings])
    rows = []
    for finding in findings:
        rows.append(["ok" if finding.ok else "missing", finding.subject, finding.detail])
        if finding.hint:
            rows.append(["", "", f"hint: {finding.hint}"])
    return say_table(rows)
