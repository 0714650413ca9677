"""The Dockerfile's home, on a volume that is not the node's own."""

import os
import re
from pathlib import Path

from support.paths import ROOT

DOCKERFILE = (ROOT / "examples/deploy/Dockerfile").read_text()


def test_the_home_can_be_made_on_a_volume_of_another_account(project, tmp_path):
    volume = tmp_path / "volume"
    volume.mkdir()
    volume.chmod(0o3777)
    if os.geteuid() == 0:
        os.chown(volume, 65534, 65534)
    home, mount = (
        re.search(rf"^{start}(\S+)", DOCKERFILE, re.M)[1] for start in ("ENV ROTA_HOME=", "VOLUME ")
    )
    project.home = volume / Path(home).relative_to(mount)
    project.env["ROTA_HOME"] = str(project.home)
    assert project.serve().submit("echo", [1]).result() == 1
