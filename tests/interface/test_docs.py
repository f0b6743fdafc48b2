"""The docs lead everywhere, and nowhere that is not there."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted(ROOT.glob("docs/**/*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_have_their_targets():
    for page in [*ROOT.glob("*.md"), *PAGES]:
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose(page)):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    assert not [page.name for page in PAGES if f"({page.relative_to(ROOT)})" not in table]


def test_the_architecture_has_every_folder_of_the_source():
    page = (ROOT / "docs/internals/architecture.md").read_text()
    assert not [each.name for each in ROOT.glob("src/*/") if f"| `{each.name}/` |" not in page]
