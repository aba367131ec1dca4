"""Bring the README's copies of committed tables up to date. Run it after `dvc repro`."""

import re

from studies.common import HERE

README = HERE.parent / "README.md"


def with_current_tables(text: str) -> str:
    """Between `<!-- table: PATH -->` and `<!-- end -->` stand the rows of that Markdown file."""

    def rows(found: re.Match[str]) -> str:
        lines = (HERE.parent / found["path"]).read_text("utf-8").splitlines()
        table = [line for line in lines if line.startswith("|")]
        return "\n".join([f"<!-- table: {found['path']} -->", "", *table, "", "<!-- end -->"])

    return re.sub(r"<!-- table: (?P<path>\S+) -->.*?<!-- end -->", rows, text, flags=re.DOTALL)


if __name__ == "__main__":
    README.write_text(with_current_tables(README.read_text("utf-8")), "utf-8")
