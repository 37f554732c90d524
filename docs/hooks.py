"""Adds to the site the pages that have no file in docs/: those of the repository's root, and the options."""

import re
import subprocess
import sys
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
# The site would take a README.md for its index, and show a file without a suffix as a download.
ROOT_PAGES = {
    "README.md": "overview.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "LICENSE": "licence.md",
}
LINK_TARGET = re.compile(r"(?<=\]\()[^)#]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, page in ROOT_PAGES.items():
        text = LINK_TARGET.sub(_from_the_root, (ROOT / name).read_text(encoding="utf-8"))
        files.append(File.generated(config, page, content=text))
    files.append(File.generated(config, "CITATION.cff", abs_src_path=str(ROOT / "CITATION.cff")))
    files.append(File.generated(config, "reference/options.md", content=_options_page()))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Point the manual's links to the root's pages at their places in the site."""
    for name, page in ROOT_PAGES.items():
        markdown = markdown.replace(f"](../{name}", f"]({page}").replace(f"](../../{name}", f"](../{page}")
    return markdown


def _from_the_root(target: re.Match[str]) -> str:
    return ROOT_PAGES.get(target[0], target[0].removeprefix("docs/"))


def _options_page() -> str:
    command = [sys.executable, "-m", "typer", "tickwise.cli", "utils", "docs", "--name", "tickwise"]
    title = ["--title", "Every command's options"]
    page = subprocess.run([*command, *title], stdout=subprocess.PIPE, text=True, check=True).stdout
    # Typer cuts the lines of this list short, and the table of contents has the same names.
    return re.sub(r"\*\*Commands\*\*:\n\n(\* .*\n)+", "", page)
