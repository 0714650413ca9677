"""Coincidences that few seeds have."""

import pytest

from rota import Limit
from rota_supervisor.store.interface import StoreBusy
from support.simulated_node import ONE_WORKER, SimulatedNode


@pytest.mark.parametrize("step_s", [-3600, 3600])
def test_a_step_of_the_clock_counts_once_though_the_answer_to_its_commit_is_lost(tmp_path, step_s):
    node = SimulatedNode(tmp_path, {"job": {"limit": Limit("api", rate="1/10s")}}, ONE_WORKER)
    node.submit_many("job", [1, 2])
    node.advance(1)

    def lose_the_answer(_scheduler):
        del node.conditions.after_commit
        raise StoreBusy("the answer to the commit was lost")

    node.conditions.after_commit = lose_the_answer
    node.step_clock(step_s)
    node.advance(15)
    node.kill()
    assert node.starts() == pytest.approx([0, 10.2], abs=0.1)
