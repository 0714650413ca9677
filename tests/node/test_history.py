"""A real node prunes its history by `keep` and `keep_size`."""

import pytest

import rota
from support.nodes import until


def test_keep_prunes_only_finished_runs_and_their_ids_are_not_reused(project):
    client = project.serve(config='keep = "1ms"')
    waiting = client.submit("echo", delay="1h")
    done = client.submit("echo")
    until(lambda: [run.id for run in client.runs()] == [waiting.id])
    with pytest.raises(rota.NotFound, match="`keep`"):
        done.info()
    project.stop()
    assert project.start().submit("echo").id > done.id


def test_keep_size_counts_output_and_prunes_the_oldest(project):
    client = project.serve("@app.job(key='k')\ndef talks():\n    print('x' * 400_000)", 'keep_size = "1MB"')
    runs = client.submit_many("talks", [[]] * 5)
    runs[-1].result(30)
    until(lambda: len(client.runs()) < 3)
    assert [run.id for run in client.runs()] == [runs[4].id, runs[3].id]
    assert len(runs[4].output()) == 400_001
