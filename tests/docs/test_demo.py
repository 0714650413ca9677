import re
import subprocess
import sys

from support.paths import ROOT

DEMO = ROOT / "examples" / "demo.py"


def test_the_demo_does_its_work(project):
    demo = project.spawn(sys.executable, DEMO, stdout=subprocess.PIPE, text=True)
    printed = demo.communicate(timeout=110)[0]
    assert demo.returncode == 0
    assert printed.count("succeeded") == 13
    assert "names in 3 packages" in printed
    assert "eve.tar.gz" in printed
    assert "on the pro plan\nsteps that ran: welcome review review\n" in printed


def test_the_tenants_example_gets_no_429(project):
    demo = project.spawn(sys.executable, ROOT / "examples/tenants/demo.py", stdout=subprocess.PIPE, text=True)
    printed = demo.communicate(timeout=110)[0]
    assert re.search(r"^72 pages in .* s, and 0 replies of 429$", printed, re.MULTILINE), printed
