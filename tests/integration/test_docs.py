"""The manual's samples run, and its links lead somewhere."""

import contextlib
import re

import pytest

from support import ROOT, run_program

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
pytestmark = pytest.mark.any_daemons


def samples(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())


@pytest.mark.v2
@pytest.mark.parametrize("page", list(filter(samples, PAGES)), ids=lambda page: page.name)
def test_samples_run(page, condor, tag):
    """A page's samples, in order, are a program that works against a real HTCondor.

    A sample that begins with the name of a file is saved as that file. If it has tests, they pass.
    """
    folder = condor.work_dir / tag
    folder.mkdir()
    folder.chmod(0o777)
    for sample in samples(page):
        named = re.match(r"# (\w+\.py)\n", sample)
        with open(folder / (named[1] if named else "sample.py"), "a") as file:
            print(sample, file=file)
    assert run_program(folder / "sample.py", cwd=folder, timeout=300).returncode == 0
    if any(folder.glob("test_*.py")):
        assert "passed" in run_program(["-m", "pytest", "-q"], cwd=folder, timeout=300).stdout
    # A sample's campaign would keep the shared slots from later tests for up to a minute.
    if clusters := {job["ClusterId"] for job in condor.jobs(f'Iwd == "{folder}"', ["Iwd"])}:
        with contextlib.suppress(RuntimeError):  # Some may have just ended.
            condor.run("condor_rm", *clusters)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    """Each relative link names a file of the project, and a heading that it has."""
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_readme_is_short():
    """It fits in 150 lines."""
    assert len(PAGES[0].read_text().splitlines()) <= 150
