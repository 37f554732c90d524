"""Redraws the pictures of the README and the tutorials, by running those pages' own examples."""

import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from page_examples import ROOT, examples_of, run_examples
from PIL import Image

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/start/*.md"))]
PICTURE = re.compile(r"!\[[^\]]*\]\(([^)]+)\)")


def pictures_of(page: Path) -> list[Path]:
    """The examples save each picture that their page shows, under the same name."""
    return [page.parent / link for link in PICTURE.findall(page.read_text(encoding="utf-8"))]


def main() -> None:
    for page in PAGES:
        with TemporaryDirectory() as folder, chdir(folder):
            run_examples(examples_of(page), page)
            for picture in pictures_of(page):
                with Image.open(picture.name) as drawn:
                    # A palette keeps the repository small.
                    drawn.convert("RGB").quantize(32, Image.Quantize.MAXCOVERAGE).save(picture, optimize=True)
                print(f"Drew {picture.resolve()}")


if __name__ == "__main__":
    main()
