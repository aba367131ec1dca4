import re
from textwrap import dedent

from tests.support.project import ROOT


def code_blocks(page, language=r"\w+"):
    text = (ROOT / page).read_text(encoding="utf-8")
    return [dedent(block) for block in re.findall(rf"```{language}\n(.*?) *```", text, re.S)]
