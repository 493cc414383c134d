"""A pipeline's text with another schedule for one target. Its byte order mark and its line endings stay."""

from __future__ import annotations

import ast
import re

from vecc.frontend.syntax.source import SourceText


def without_block(text: str, target: str) -> str:
    """The text without the target's own top-level blocks. It must be a valid pipeline."""
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)
    for node in reversed(SourceText(text, "").statements):
        if not isinstance(node, ast.With) or not isinstance(call := node.items[0].context_expr, ast.Call):
            continue
        others = [f'"{each.value!s}"' for each in call.args if isinstance(each, ast.Constant) and each.value != target]
        if not others:
            del lines[node.lineno - 1 : node.end_lineno]
        elif len(others) < len(call.args):
            last = call.end_lineno or call.lineno
            before, after = lines[call.lineno - 1][: call.col_offset], lines[last - 1][call.end_col_offset :]
            lines[call.lineno - 1 : last] = [f"{before}target({', '.join(others)}){after}"]
    return "".join(lines)


def with_block(text: str, block: str) -> str:
    ending = found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"
    return text.rstrip("\r\n") + ending + f"\n{block}".replace("\n", ending) if block else text
