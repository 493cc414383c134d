"""The little of C++ that patches read."""

import re

import pytest

from vecc.explain.foreign.cuda.patches.turns import constant_trips_tests, entry_test, guard_tests
from vecc.explain.foreign.cuda.source.functions import function_around, function_named_on
from vecc.explain.foreign.cuda.source.loops import loop_around
from vecc.explain.foreign.cuda.source.macros import is_as_written
from vecc.explain.foreign.cuda.source.overlap import never_overlap
from vecc.explain.foreign.cuda.source.references import Hidden, is_read_back, is_rerouted, references_in
from vecc.explain.foreign.cuda.source.tokens import Code


def function(body, parameters="float *x, int n", head="__global__", **macros):
    text = f"namespace a {{ {head} void k({parameters}) {{\n{body}\n}} }}"
    expanded = re.sub(r"\w+", lambda name: macros.get(name[0], name[0]), text)
    return function_around(Code(text, lambda: dict(enumerate(expanded.split("\n"), 1))), 2)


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
        ("for (int j = 0; j < 4; j++) { int i = next(); x[i + j] = 0; }", False),
        ("int &m = n; for (int j = 0; j < 4; j++) { x[j + n] = 0; m++; }", False),
        ("int *m = &n; for (int j = 0; j < 4; j++) { x[j + n] = 0; m[0]++; }", False),
        ("static int m; for (int j = 0; j < 4; j++) x[j + m] = 0;", False),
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


@pytest.mark.parametrize(
    "body",
    [
        "*x = 0;",
        "f(x);",
        "f(&x[0]);",
        "float *p = x;",
        "x[0].clear();",
        "f()[0] = 1;",
        "(x[0]) += 1;",
        "++(n);",
        "n = sizeof(x[0]);",
    ],
)
def test_memory_that_is_not_spelled_out_is_noticed(body):
    found = function(body)
    with pytest.raises(Hidden):
        references_in(found, found.body)


@pytest.mark.parametrize(
    ("statement", "is_plain"),
    [
        ("if (n) add(n, x[j]); else n = Pair{1, 2}.first + 1;", True),
        ("float2 v = {1, 2}; float w;", True),
        ("if (Synchronizes) __syncthreads();", False),
        ("if constexpr (Wide) n = __shfl_xor_sync(~0, n, 1);", False),
        ("wait_for_others();", False),
        ("NOTHING;", False),
        ("NOTHING(x[j] = 1);", False),
        ("again: n++;", False),
    ],
)
def test_what_may_synchronize_or_jump_in_another_build_is_not_moved(statement, is_plain):
    found = function(f"for (int j = 0; j < 4; j++) {{ x[j] = 0; {statement} }}\ngoto again;", NOTHING="")
    assert loop_around(found, 2).is_plain() == is_plain


@pytest.mark.parametrize("head", ["BOTH", "__device__ constexpr", ""])
def test_code_that_the_host_may_run_is_not_moved(head):
    found = function("for (int j = 0; j < 4; j++) x[j] = 0;", head=head, BOTH="__host__ __device__")
    assert not loop_around(found, 2).is_plain()


@pytest.mark.parametrize("statement", ["n = n and x[j];", "UNROLL for (int k = 0; k < n; k++) x[j] = k;"])
def test_an_access_that_may_not_happen_is_not_certain(statement):
    loop = loop_around(function(f"for (int j = 0; j < 4; j++) {{\n{statement} }}"), 2)
    assert not loop.is_certain(loop.code.words.index("["))


def test_what_a_macro_uses_counts_as_used():
    body = "int j; for (j = 0; j < 4; j++) x[j] = VALUE;\nn = LAST;"
    assert is_as_written(loop_around(function(body, VALUE="lane"), 2))
    assert not is_as_written(loop_around(function(body, VALUE="next(state)"), 2))
    assert loop_around(function(body, LAST="j"), 2) is None
    found = function(body, VALUE="lane")
    assert found.code.unused_name("lane", found.whole) == "lane_2"


@pytest.mark.parametrize(
    ("head", "trips", "tests"),
    [
        ("int j = n; j < n + 4", 4, []),
        ("int j = n; j < n + n + 4", None, ["((n + n + 4) - n)", "n < (n + n + 4)"]),
        ("int j = FIRST; j <= LAST", None, ["((LAST) + 1 - (int)(FIRST))", "(int)(FIRST) <= (LAST)"]),
        ("unsigned j = u; j < u + 4", 4, ["u < (u + 4)", "((u + 4) - u) == 4"]),
    ],
)
def test_the_number_of_turns_is_tested_unless_it_is_sure(head, trips, tests):
    loop = loop_around(function(f"for ({head}; j++) x[j] = 0;", "float *x, int n, unsigned u"), 2)
    assert loop.constant_trips == trips
    assert (constant_trips_tests(loop) if trips else [loop.trips_text(), entry_test(loop)]) == tests


@pytest.mark.parametrize(
    ("guard", "more"),
    [("n + j > 2", []), ("u + j > 2", ["u + 0 <= u + 3"]), ("n + j > u", ["n + 0 + 0 * (u) <= n + 3"])],
)
def test_a_guard_is_tested_for_a_wrap_if_it_is_unsigned(guard, more):
    loop = loop_around(
        function(f"for (int j = 0; j < 4; j++) if ({guard}) x[j] = 0;", "float *x, int n, unsigned u"), 2
    )
    assert list(guard_tests(loop, *loop.guards))[2:] == more


@pytest.mark.parametrize(
    ("before", "other", "are_apart"),
    [
        ("", "y[0]", True),
        ("const float *p = (const float *)&y[n] + 1;", "p[0]", True),
        ("Fragment own;", "own.at[0]", True),
        ("", "table[0]", True),
        ("", "member[0]", False),
        ("", "view.at[0]", False),
        ("View own; own.at = x;", "own.at[0]", False),
        ("", "rows[0][0]", False),
        ("float *p = rows[0];", "p[0]", False),
        ("float *p = pick(view, y);", "p[0]", False),
        ("float *p = y, *q = x; swap(p, q);", "p[0]", False),
        ("auto f = [&](float *y) {", "y[0]; }", False),
    ],
)
def test_declarations_keep_two_arrays_apart_only_where_they_are_of_those_arrays(before, other, are_apart):
    parameters = "float *x, float *__restrict__ y, float **__restrict__ rows, View view, int n"
    found = function(f"{before};\nx[0] = {other};", parameters)
    assert never_overlap(found, *references_in(found, found.code.on_line(3)), {"table"}) == are_apart


def test_a_pointer_in_memory_may_be_moved():
    found = function("p->row[0] = 1; p->row += 4;", "Cursor *p")
    every = references_in(found, found.body)
    assert [is_rerouted(found.code, each, every) for each in every] == [True, False]


@pytest.mark.parametrize(
    ("body", "expected"),
    [("x[0] *= 3; x[0] += 1;", True), ("x[0] = 3, x[n] = 1, n = x[0];", True), ("x[0] = x[0] * 3; n += x[0];", False)],
)
def test_a_value_that_is_read_back_past_a_store_is_noticed(body, expected):
    found = function(body)
    assert is_read_back(found.code, references_in(found, found.body)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("struct A : B { void f() { g(); } };", True),
        ("void A::f() { g(); }", True),
        ("namespace a { void f() { g(); } }", False),
    ],
)
def test_a_method_is_told_from_a_function(text, expected):
    code = Code(text.replace("g();", "\ng();\n"))
    assert function_around(code, 2).is_method == expected


@pytest.mark.parametrize(("index", "expected"), [("n / 4 + j", False), ("4 / n + j", True), ("row + j", True)])
def test_an_index_that_may_divide_by_zero_is_noticed(index, expected):
    loop = loop_around(function(f"for (int j = 0; j < 4; j++) {{ int row = 8 % n; x[{index}] = 0; }}"), 2)
    assert loop.may_divide_by_zero(loop.code.inside(loop.code.words.index("["))) == expected


@pytest.mark.parametrize(("declarator", "count"), [("", 1), ("&", 2), ("&&", 2)])
def test_a_reference_of_either_kind_names_memory(declarator, count):
    found = function(f"auto {declarator}gain = x[n];\nx[0] += gain;")
    assert len(references_in(found, found.code.on_line(3))) == count
