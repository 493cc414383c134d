"""Scatters keep their order while their sources run in parallel."""

import numpy as np
import pytest

import vecc
from tests.support import arguments_for
from tests.transform.ordered.programs import IN_ORDER, LINEAR, SCATTERS, check, compiled, keys, planned

SIZES = [{"M": m, "N": n, "V": v} for m, n, v in ((0, 3, 2), (3, 0, 0), (1, 1, 1), (150, 9, 3), (40, 5, 90))]
TYPICAL = {"M": 8192, "N": 1024, "V": 8192}


def check_all_sizes(pipeline, name, device="emulator"):
    for sizes, seed in [*((each, 0) for each in SIZES), (SIZES[3], 1)]:
        shape = (sizes["M"], sizes["N"])[: 1 + (name == "by element")]
        check(pipeline, sizes, device=device, given={"idx": keys(shape, sizes["V"], seed)})


@pytest.mark.parametrize("name", SCATTERS)
def test_the_automatic_schedule_runs_the_sources_in_parallel(name):
    directive = "last_writer" if name in ("overwrite", "overwrite in place", "half of a row") else "sort"
    typical = TYPICAL | {"N": 16} if name == "by element" else TYPICAL
    assert f".{directive}(" in planned(SCATTERS[name], typical).schedule_text()
    check_all_sizes(compiled(SCATTERS[name], typical), name)


@pytest.mark.parametrize(
    ("name", "call", "device"),
    [
        ("add", "sort(sparse=True)", "emulator"),
        ("if nearer", "sort(sparse=True)", "emulator"),
        ("overwrite in place", "sort()", "emulator"),
        (
            "average, backwards",
            "sort().gpu_tile(j, jo, ji, 8).reorder(_0, jo, t, ji).scan(t, 16, movers=32)",
            "emulator",
        ),
        ("average, backwards", "sort()", "cpu"),
        ("overwrite", "last_writer()", "cpu"),
    ],
)
def test_written_forms(name, call, device):
    check_all_sizes(compiled(f"{SCATTERS[name]}out.update(0).{call}\n"), name, device)


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("typical", [{"M": 4096, "N": 8}, {"M": 2, "N": 4096}])
def test_linear_indices_are_solved_for_their_sources(name, typical):
    pipeline = compiled(f"{LINEAR[name]}out.update(0).invert()\n", typical)
    for m, n in ((0, 3), (3, 0), (1, 1), (13, 22)):
        check(pipeline, {"M": m, "N": n})


GRADIENT = """g: In[f32, M, N + 4]
at: In[u8, M, N + 4]
out: Out[f32, M, N]
out[y, x] = 1
for j in range(N + 4):
    x = {}
    if 0 <= x < N:
        out[y, x] = 3 * out[y, x] + g[y, j]
"""
NEARLY_LINEAR = [
    "(j + 1) // 3 - 1",
    "2 * j + min(at[y, j] // 64, 2) - 1",
    "clamp(j - 2, 0, N - 1)",
    "N - 1 - abs(N - 1 - abs(j - 2))",
    "(j - 3) % N",
]


@pytest.mark.parametrize("index", NEARLY_LINEAR)
def test_the_gradients_of_pooling_and_padding_become_one_kernel_that_keeps_their_order(index):
    text, typical = GRADIENT.format(index), {"M": 64, "N": 1 << 16}
    assert len(planned(text, typical).plan.steps) == 1
    pipeline = compiled(f"{text}out.update(0).invert()\n", typical)
    for n in (0, 1, 2, 3, 22):
        check(pipeline, {"M": 2, "N": n})


def test_many_sources_that_may_keep_the_old_value_stay_a_loop():
    text = "g: In[f32, M, 40]\nout: InOut[f32, M + 39]\nfor i in range(M):\n    for k in range(40):\n"
    text += "        out[i + k] = g[i, k] if g[i, k] > 0 else out[i + k]\nout.update(0).invert()\n"
    check(compiled(text), {"M": 45})


def test_a_transposed_filter_becomes_one_kernel():
    program = planned(LINEAR["transposed filter"], {"M": 1024, "N": 1024})
    assert ".invert()" in program.schedule_text() and len(program.plan.steps) == 1


def test_scatters_with_the_same_keys_share_their_last_writers():
    first = SCATTERS["overwrite in place"]
    text = f"other: InOut[f32, V, N]\n{first}{first[first.index('for t') :].replace('out[', 'other[')}"
    assert len(planned(text, TYPICAL).plan.steps) == 4
    check_all_sizes(compiled(text, TYPICAL), "")


@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_work_grows_with_the_sources_and_not_with_their_square(is_sorted):
    pipeline, counts = compiled(SCATTERS["add"] + "out.update(0).sort()\n", TYPICAL), []
    for sources in (256, 1024):
        given = {"idx": np.arange(sources, dtype=np.int32) * 2 // sources if is_sorted else keys(sources, 2, 0)}
        profile = pipeline.profile(**arguments_for(pipeline, {"M": sources, "N": 1, "V": 2}, given=given)[0])
        counts.append(profile.warp_instructions)
    assert counts[1] < 5 * counts[0]


def test_an_estimate_counts_every_row_that_a_sort_reads():
    estimate = vecc.loads(SCATTERS["add"]).estimate(M=2048, N=512, V=2048, gpu="H100")
    assert estimate.launches[-1].dram_bytes > 1.5 * 2048 * 512 * 4


@pytest.mark.parametrize("name", ["add", "overwrite", "overwrite in place"])
def test_the_printed_schedule_gives_the_same_kernels(name):
    automatic = planned(SCATTERS[name], TYPICAL)
    pasted = planned(SCATTERS[name] + automatic.schedule_text(), TYPICAL)
    assert [pasted.kernel(step, "aligned").launch.grid for step in pasted.plan.steps] == [
        automatic.kernel(step, "aligned").launch.grid for step in automatic.plan.steps
    ]


@pytest.mark.parametrize(
    ("text", "calls", "message"),
    [
        (SCATTERS["add"], "last_writer()", "earlier writers count too"),
        (SCATTERS["add"], "sort().atomic()", "only one of"),
        (SCATTERS["add"], "sort(t)", "wrong arguments"),
        (SCATTERS["add"] + "out.sort()\n", "sort()", "is for an update"),
        (SCATTERS["add"], "invert()", "each index must be such as"),
        (IN_ORDER["sum"], "sort()", "only where it stores"),
    ],
)
def test_a_wrong_call_is_refused(text, calls, message):
    with pytest.raises(vecc.Error, match=message):
        planned(f"{text}out.update(0).{calls}\n")
