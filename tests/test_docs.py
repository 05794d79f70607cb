"""The manual's commands and examples work, and its links lead somewhere."""

import re

import pytest

from tests.manual import blocks, load_blocks, pages_in, run_blocks
from tests.studies import ROOT

PAGES = pages_in(ROOT)


def pages_with(*languages):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, *languages)], ids=lambda page: page.name
    )


@pytest.mark.slow
@pages_with("sh", "python")
def test_the_commands_and_programs_run(page, request):
    run_blocks(page, ROOT, request)


@pages_with("yaml")
def test_the_study_files_are_valid(page, request):
    load_blocks(page, ROOT, request)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), flags=re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
