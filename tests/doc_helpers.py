"""The manual's pages, and the examples on them."""

import re

from markdown_it import MarkdownIt

from helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
_MARKDOWN = MarkdownIt().enable("table")


def tokens(page):
    """Blocks and what is within their lines, in order."""
    return [each for block in _MARKDOWN.parse(page.read_text()) for each in (block, *(block.children or ()))]


def blocks(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


def lines_of(script):
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in script.replace("\\\n", " ").splitlines())
    return [line for line in lines if line]


def shell_lines(page):
    return [line for block in blocks(page, "sh") for line in lines_of(block)]


def named_files(page):
    """The YAML blocks whose first line is a comment with the file's name."""
    return {named[1]: block for block in blocks(page, "yaml") if (named := re.match(r"# (\S+\.yaml)\n", block))}
