"""The little of C++ that patches read."""

import pytest

from vecc.explain.foreign.cuda.source.functions import function_around, function_named_on
from vecc.explain.foreign.cuda.source.loops import loop_around
from vecc.explain.foreign.cuda.source.references import Hidden, references_in
from vecc.explain.foreign.cuda.source.tokens import Code


def function(body, parameters="float *x, int n"):
    return function_around(Code(f"namespace a {{ void k({parameters}) {{\n{body}\n}} }}"), 2)


@pytest.mark.parametrize(
    "inside",
    ["{ {} }", '"}\\"" \'"\' "}"', "/* } */ // }\n", 'R"x( " } )x"', "1'000 {} 2'000", "\n#define A }\n", "// \\\n}\n"],
)
def test_braces_in_comments_literals_and_directives_close_nothing(inside):
    code = Code(f"{{{inside}}} }}")
    assert code.starts[code.partner[0]] == len(inside) + 1


def test_a_brace_in_each_branch_of_a_directive_counts_once():
    found = function("n++;\n#if A\nif (n) {\n#else\nif (!n) {\n#endif\n}")
    assert found.code.line(found.body.stop) == 9 and not found.code.is_whole(found.body)
    found = function("n++;\n#if A\nif (n) {}\n#elif B\nn--;\n#endif")
    assert found.code.is_whole(found.body)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("void __launch_bounds__(128) k(Pair<int, 2> *__restrict__ p, /* a, b */ int n = 3) {}", ["p!", "n"]),
        ("void k(const float a[], // rows (or columns)\n unsigned b)\n{}", ["a", "b"]),
        ("void k(typename A<B<T>>::type const *MY_RESTRICT p, std::size_t n) noexcept {}", ["p!", "n"]),
        ("void k(float *, int n) {}", ["n"]),
        ("KERNEL(k, float, float) {}", []),
    ],
)
def test_parameters(text, expected):
    found = function_named_on(Code(text), 1)
    assert [each.name + "!" * found.is_restricted(each) for each in found.parameters] == expected


@pytest.mark.parametrize(
    ("body", "steps"),
    [
        ("for (int j = 0; j < n; j++) x[n * n - (2 - j)] = 0;", True),
        ("for (int j = 0; j < n; j++) { const int i = j + n; x[i] = 0; }", True),
        ("for (int j = 0; j < n; j++) { char i = j + n; x[i] = 0; }", False),
        ("for (int j = 0; j < n; j++) { int i = j; i *= 2; x[i] = 0; }", False),
        ("for (int j = 0; j < n; j++) x[n - j] = 0;", False),
        ("for (int j = 0; j < n; j++) x[j + n >> 1] = 0;", False),
        ("for (int j = 0; j < 4; j++) { x[j + n] = 0; n++; }", False),
        ("for (int j = 0; j < 4; j++) { x[j + n] = 0; advance(n); }", False),
        ("for (int j = 0; j < 4; j++) { x[j + member] = 0; member += 2; }", False),
        ("for (int j = 0; j < 4; j++) { int j = 1; x[j] = 0; }", False),
    ],
)
def test_an_index_steps_by_one_only_if_all_else_in_it_is_fixed(body, steps):
    loop = loop_around(function(body), 2)
    assert loop.steps_by_one(loop.code.inside(loop.code.words.index("["))) == steps


@pytest.mark.parametrize(
    "head", ["int j = 0; j < n; j += 2", "n = n + 1; n < 4; n++", "int j = 0; j < x[0]; j++", ";;"]
)
def test_other_loops_are_left_alone(head):
    assert loop_around(function(f"for ({head}) x[0] = 0;"), 2) is None


@pytest.mark.parametrize("body", ["*x = 0;", "f(x);", "f(&x[0]);", "float *p = x;", "x[0].clear();", "f()[0] = 1;"])
def test_memory_that_is_not_spelled_out_is_noticed(body):
    found = function(body)
    with pytest.raises(Hidden):
        references_in(found, found.body)
