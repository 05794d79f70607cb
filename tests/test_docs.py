"""The manual's commands and examples work, its links lead somewhere, and it stays short."""

import re
import shlex

import pytest

from nemo_tune.cli.arguments import parser
from tests.manual import blocks, load_blocks, pages_in, run_blocks
from tests.studies import ROOT

PAGES = pages_in(ROOT)
MOST_WORDS = 15_000


def pages_with(*languages):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, *languages)], ids=lambda page: page.name
    )


@pytest.mark.slow
@pages_with("sh", "python")
def test_the_commands_and_programs_run(page, request):
    run_blocks(page, ROOT, request)


def test_the_commands_that_are_only_shown_have_real_flags():
    text = "".join(text for page in PAGES for _, text in blocks(page, "text"))
    commands = re.findall(r"^nemo-tune ([^>\n]*)", text, flags=re.M)
    assert commands
    for command in commands:
        parser().parse_args(shlex.split(command))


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


def test_the_manual_is_short():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    assert sum(len(page.read_text().split()) for page in pages) <= MOST_WORDS


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text())
    assert set(listed) == {page.name for page in ROOT.glob("docs/*.md")}
