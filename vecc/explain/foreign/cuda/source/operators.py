"""What an operator or a bracket does, as far as the tokens beside it tell."""

from __future__ import annotations

from vecc.explain.foreign.cuda.source.tokens import Code

ASSIGNMENTS = frozenset(("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"))


def is_call(code: Code, opening: int) -> bool:
    before = code.word(opening - 1)
    is_name = before.isidentifier() and before not in ("if", "for", "while", "return", "sizeof", "min", "max")
    return code.word(opening) == "(" and (is_name or before in (">", ">>"))


def is_prefix(code: Code, at: int) -> bool:
    """Whether an operator such as `*` or `-` has nothing on its left. After a cast to a pointer it has not."""
    before = code.word(at - 1)
    if before == ")":
        return code.word(at - 2) == "*" or code.word(code.partner.get(at - 1, 0) - 1) in ("if", "for", "while")
    return before in ("else", "return") or not (before[-1:].isalnum() or before[-1:] in ("_", "]", ".", "'"))


def is_argument(code: Code, run: range) -> bool:
    """Whether it is all of a call's argument, and so may be passed by reference."""
    is_alone = code.word(run.start - 1) in ("(", ",") and code.word(run.stop) in (")", ",")
    return is_alone and is_call(code, code.parent[run.start])


def assigns_to_brackets(code: Code, at: int) -> bool:
    """As in `(c ? a : b) = 0` and `++(n)`, where no name stands beside the operator."""
    word, opening = code.words[at], code.partner.get(at - 1, 0)
    follows = code.word(at - 1) == ")" and code.word(opening - 1) not in ("if", "for", "while")
    return word in ASSIGNMENTS and (follows or (word in ("++", "--") and code.word(at + 1) == "("))
