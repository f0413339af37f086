import re

import hypothesis
import markdown_it
from hypothesis import strategies

from mlyard.impact import formats
from mlyard.impact.report import Change, Report, StackReport
from mlyard.model.effects import Effect

PIECES = [
    "@team",
    "#1",
    "<img src=x>",
    "</details>",
    "[a](http://x)",
    "`",
    "```",
    "\n",
    "\r",
    "|",
    "\\",
    "*",
    "\x1b[2J",
    " ",
]


def report_with(text):
    change = Change(kind="App", name=text, effect=Effect.STOPS, causes=[text], notes=[text], diff=text)
    stack = StackReport(name=text, changes=[change], builds=[text], copies=[text], notes=[text])
    return Report(base=text, stacks=[stack], notes=[text], pulumi=text or "x")


def outside_code(markdown):
    """Return the page's HTML, with whatever is set as code left out."""
    html = markdown_it.MarkdownIt("commonmark", {"html": True}).enable("table").render(markdown)
    return re.sub(r"(?s)<code.*?</code>", "<code/>", html)


@hypothesis.given(
    strategies.lists(strategies.sampled_from(PIECES) | strategies.text(max_size=3), max_size=8).map("".join)
)
def test_no_text_adds_markup_a_mention_or_a_line(text):
    assert outside_code(formats.as_markdown(report_with(text))) == outside_code(formats.as_markdown(report_with("x")))
    assert formats.as_text(report_with(text), objects=True).replace("\n", "").isprintable()


def test_a_huge_report_fits_a_comment_and_keeps_summaries_and_the_worst():
    def stack(name, effect, count):
        changes = [
            Change(kind="App", name=f"{name}-{n}", effect=effect, causes=["😀" * 500] * 20, notes=[], diff="+x\n" * 999)
            for n in range(count)
        ]
        return StackReport(name=name, changes=changes)

    page = formats.as_markdown(
        Report(stacks=[stack("busy", Effect.RESTARTS, 500), stack("last", Effect.DELETES_DATA, 1)])
    )
    assert 50_000 < len(page.encode()) <= formats.COMMENT_BYTES
    assert all(each in page for each in ("`busy`: 500 restarts", "`last`: 1 deletes-data", "`last-0`", "Cut to fit"))
    assert page.count("<details>") == page.count("</details>")
