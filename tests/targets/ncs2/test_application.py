import json
import os
import re
import subprocess
from pathlib import Path

from edgedeploy.packaging.api import package
from edgedeploy_myriad.compiling import toolchain
from tests.support import detectors
from tests.support.detectors import assert_same_detections, auto_build, printed, run_application


def test_the_application_runs_once_it_is_installed_as_its_readme_says(shared, tmp_path):
    build, app = auto_build(shared, "yolov8_pose", "ncs2", tmp_path), tmp_path / "app"
    package(build, "app", app)
    install = (app / "README.md").read_text().partition("## Install")[2].partition("On Linux, let users")[0]
    script = "\n".join([*re.findall(r"(?m)^    (.*)", install), "echo $LD_LIBRARY_PATH"])
    env = {**os.environ, "PATH": f"{toolchain.ENVIRONMENT.ensure().resolve().parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], cwd=app, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    scene = {"worker": os.devnull, "folder": str(build.folder), "sticks": ["1.2-ma2480"], "requests": 2}
    env = {"LD_LIBRARY_PATH": done.stdout.splitlines()[-1], "STICK_SCENE": json.dumps(scene)}
    picture, fake = shared / "shapes/images/val/002.jpg", Path(detectors.__file__).with_name("stick_worker.py")
    (entry,) = printed(run_application(app / ".venv/bin/python", app, picture, fake=fake, env=env))
    assert_same_detections(entry["detections"], build.predict(picture)[0]["detections"])
    done = run_application(app / ".venv/bin/python", app, picture, "--device", "9.9", fake=fake, env=env)
    assert done.stderr.strip() == "error: no such stick was found; in reach: 1.2-ma2480"
