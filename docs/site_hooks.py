"""MkDocs hooks that turn the repository's Markdown into the manual's site.

The pages link to each other by their paths in the repository, so that they can be read
there too. These hooks bring in the notebooks and the pages from outside `docs`, mend
the links to them, and fill in the references of commands and functions.
"""

import contextlib
import io
import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from nbconvert import MarkdownExporter

import bvwc_jax
from bvwc_jax import mains, sklearn
from bvwc_jax.cli.main import COMMANDS, main

_DOCS = Path(__file__).resolve().parent
# The files that are not Markdown in `docs`, by their names on the site.
_BROUGHT_IN = {
    "index.md": _DOCS.parent / "README.md",
    "changelog.md": _DOCS.parent / "CHANGELOG.md",
    "credits.md": _DOCS.parent / "third_party/README.md",
    "walkthrough.md": _DOCS / "walkthrough.ipynb",
    "sweeps.md": _DOCS / "sweeps.ipynb",
    "source/bilevel.md": _DOCS.parent / "bvwc_jax/codebooks/bilevel.py",
    "source/train.md": _DOCS.parent / "bvwc_jax/method/train.py",
}
_RELATIVE_LINK = re.compile(r"\]\((?!https?:|#)([^)#]+)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds the notebooks with their outputs, and the pages from outside `docs`."""
    for name, path in _BROUGHT_IN.items():
        text = path.read_text("utf-8")
        if path.suffix == ".py":
            text = f"# {path.name}\n\n```python\n{text}```\n"
        elif path.suffix == ".ipynb":
            named = {"unique_key": path.stem}
            text, resources = MarkdownExporter().from_filename(str(path), named)
            for picture, content in resources["outputs"].items():
                files.append(File.generated(config, picture, content=content))
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Leads the links to the site's pages, and fills in the generated references."""
    name = page.file.src_uri
    if name.startswith("source/"):
        return markdown
    folder = _BROUGHT_IN.get(name, _DOCS / name).parent
    on_site = {path: _DOCS / name for name, path in _BROUGHT_IN.items()}

    def mended(link: re.Match[str]) -> str:
        target = (folder / link[1]).resolve()
        path = os.path.relpath(on_site.get(target, target), (_DOCS / name).parent)
        return f"]({Path(path).as_posix()}"

    markdown = _RELATIVE_LINK.sub(mended, markdown)
    for marker, make in {"commands": _commands, "functions": _functions}.items():
        if f"<!-- {marker} -->" in markdown:
            markdown = markdown.replace(f"<!-- {marker} -->", make())
    return markdown


def _commands() -> str:
    sections = []
    for name in COMMANDS:
        printed = io.StringIO()
        with contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
            main([name, "--help"])
        sections.append(f"## {name}\n\n```text\n{printed.getvalue()}```")
    return "\n\n".join(sections)


def _functions() -> str:
    lines = []
    for module in (bvwc_jax, sklearn, mains):
        names = sorted(module.__all__, key=str.lower)
        lines += [f"## `{module.__name__}`"]
        lines += [f"::: {module.__name__}.{name}" for name in names]
    return "\n\n".join(lines)
