"""The frame of a page, and users' text on it."""

from __future__ import annotations

import base64
import hashlib
import html
from importlib.resources import files

from vecc.ir.errors import printable


def escape(text: str) -> str:
    return html.escape(text if text.isprintable() else printable(text))


def document(title: str, body: str, is_scripted: bool = False) -> str:
    style, script = (files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)} - vecc</title>
<style>
{style}</style>
</head>
<body>
{body}
{f"<script>{script}</script>" if is_scripted else ""}
</body>
</html>
"""
