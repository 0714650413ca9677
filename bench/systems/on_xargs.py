"""`xargs -P2`: the cost of spawning alone, with no store and no captured output."""

import subprocess

from bench.systems.base import WORKERS, System


class Xargs(System):
    def start(self) -> None:
        """There is nothing to start."""

    def run_programs(self, program: str, arguments: list[str]) -> None:
        subprocess.run(
            ["xargs", "-0", "-n1", f"-P{WORKERS}", program], input="\0".join(arguments).encode(), check=True
        )

    def is_settled(self) -> bool:
        return True
