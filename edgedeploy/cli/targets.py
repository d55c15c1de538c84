from __future__ import annotations

from edgedeploy.cli.common import Json, say_json, say_table


def command(as_json: Json = False) -> None:
    """List the names that --target takes."""
    from edgedeploy.pipeline.targets import registry

    profiles = sorted(registry.profiles().values(), key=lambda profile: profile.backend)
    if as_json:
        say_json(
            [
                {"name": p.name, "backend": p.backend, "summary": p.summary, "defaults": dict(p.defaults)}
                for p in profiles
            ]
        )
    else:
        say_table([["TARGET", "BACKEND", ""], *([p.name, p.backend, p.summary] for p in profiles)])
