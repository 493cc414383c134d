"""One test for each ability that docs/vectorizer.md lists."""

import numpy as np
import pytest

import vecc
from tests.support import DEVICE, blockers, built, check_everywhere, profile_of, source_of, widths
from vecc.driver import PASS_NAMES

SIZES = [{"N": n} for n in (0, 1, 5, 64, 203)]


def flat(expression, schedule="out.vectorize(x, 4)", source="4 * N + 8", type="i32"):
    return f"src: In[{type}, {source}]\nout: Out[{type}, N]\nout[x] = {expression}\n{schedule}\n"


@pytest.mark.parametrize("lanes", [1, 2, 3, 5, 7, 12, 64])
@pytest.mark.parametrize("tail", ["guard", "shift_inwards", "spread", "peel"])
def test_any_lane_count(lanes, tail):
    check_everywhere(flat("src[x] * 3 + i16(x)", f'out.vectorize(x, {lanes}, tail="{tail}")', type="i16"), SIZES)


def test_round_up_becomes_a_fact():
    pipeline = check_everywhere(flat("src[x]", 'out.vectorize(x, 4, tail="round_up")'), [{"N": 8}])
    with pytest.raises(vecc.Error, match="round_up needs a multiple of 4"):
        pipeline(src=np.zeros(28, np.int32), device=DEVICE)


def test_nested_vector_loops():
    program = "src: In[f32, H, W]\nout: Out[f32, W, H]\nout[y, x] = src[x, y]\n"
    program += "out.tile(y, x, yo, xo, yi, xi, 4, 4).vectorize(yi).vectorize(xi)\n"
    build = built(program)
    assert widths(build, "src", "load") == widths(build, "out", "store") == [16] * 4
    check_everywhere(program, [{"H": 9, "W": 14}])


def test_operations_casts_and_calls():
    value = "sat(u8, round(sqrt(f32(g[x])) * 3)) ^ (popcount(src[x]) << 2) | u8(TAPS[src[x] % 6] // 3)"
    program = (
        f"src: In[u8, N]\nout: Out[u8, N]\nTAPS = [9, -4, 7, 1, 0, 55]\ng[x] = absd(src[x], 99)\nout[x] = {value}\n"
    )
    assert widths(built(program), "out", "store") == [16]
    check_everywhere(program, SIZES)


@pytest.mark.parametrize(
    ("index", "loads"),
    [
        pytest.param("x", [16], id="contiguous"),
        pytest.param("4 * N - 1 - x", [16], id="reversed"),
        pytest.param("2 * x", [16, 16], id="interleaved"),
        pytest.param("3", [4], id="broadcast"),
        pytest.param("x // 2", [8], id="quotient"),
        pytest.param("x % 8", [16], id="remainder"),
        pytest.param("(x - 8) // 2 + 4", [8], id="negative"),
    ],
)
def test_lane_patterns(index, loads):
    program = flat(f"src[{index}]")
    assert widths(built(program), "src", "load") == loads
    check_everywhere(program, SIZES)


def test_an_index_that_wraps_is_not_contiguous():
    assert blockers(built("lanes/wrapping_index"), "src", "load") == {"index-wrap"}


def test_gathers_and_scatters():
    gather = flat("src[src[x] & 7]")
    assert blockers(built(gather), "src", "load") == {"data-dependent"}
    check_everywhere(gather, SIZES)
    scatter = "out: Out[i32, 64]\nout[i] = 0\nfor r in range(64):\n    out[r * 5 % 64] = r\n"
    check_everywhere(scatter + "out.update(0).atomic().vectorize(r, 8)\n", [{}])


def test_a_uniform_condition_stays_a_branch():
    program = "a: In[f32, N]\nb: In[f32, N]\nout: Out[f32, N]\nfirst: bool = True\nout[x] = a[x] if first else b[x]\n"
    assert widths(built(program), "a", "load") == widths(built(program), "b", "load") == [16]
    assert profile_of(program, {"N": 64}).global_loads == 16


def test_a_varying_condition_is_masked():
    program = "mask: In[bool, N]\ndata: InOut[f32, N]\nif mask[x]:\n    data[x] *= 2\n"
    build = built(program + "data.update(0).vectorize(x, 4)\n")
    assert (widths(build, "data", "load"), widths(build, "data", "store")) == ([16], [4] * 4)
    assert blockers(build, "data", "store") == {"masked"}
    check_everywhere(program, SIZES)


def test_likely_gets_a_path_for_all_lanes():
    build = built("lanes/falling_condition")
    assert widths(build, "src", "load") == [16]
    assert "setp" in build.module.assembly
    # Only the vectors that hold 10 to 21 take the edge path, and those elements are not read.
    assert profile_of("lanes/falling_condition", {"N": 64}).global_loads == 12 + 2 + 2


def test_loops_whose_bounds_vary_by_lane():
    program = source_of("lanes/ragged_loop")
    assert widths(built(program), "out", "store") == [16, 16]
    check_everywhere(program, SIZES)


def test_storage_inside_a_vector_loop():
    assert ".local" not in built("lanes/per_lane_scratch").module.assembly
    program = flat("t[x] + t[x + 1]", "out.split(x, xo, xi, 4).vectorize(xi)\nt.compute_at(out, xi)")
    check_everywhere(program.replace("out[x] =", "t[x] = src[x] * src[x]\nout[x] ="), SIZES)


def atomic_sum(index, rank, schedule=".gpu_tile(r, ro, ri, 32)"):
    loop = f"out[i] = 0\nfor r in range(8 * N):\n    out[{index}] += src[r]\n"
    return f"src: In[i32, 8 * N]\nout: Out[i32, {rank}]\n{loop}out.update(0).atomic().vectorize(r, 8){schedule}\n"


@pytest.mark.parametrize(
    ("index", "rank", "atomics"),
    [
        pytest.param("0", 1, 1, id="all lanes"),
        pytest.param("r // 4", "2 * N", 2, id="adjacent groups"),
        pytest.param("r % 2", 2, 2, id="repeats"),
        pytest.param("src[r] & 3", 4, 8, id="unknown"),
    ],
)
def test_an_atomic_update_reduces_its_lanes_first(index, rank, atomics):
    program = atomic_sum(index, rank)
    assert widths(built(program), "out", "atomic") == [4] * atomics
    check_everywhere(program, SIZES)


def test_the_atomic_is_dropped_where_nothing_collides():
    assert not widths(built("lanes/nested_vectors"), "out", "atomic")
    assert not widths(built("lanes/modulo_scatter"), "out", "atomic")
    assert list(vecc.loads(source_of("lanes/modulo_scatter"))(device=DEVICE)) == list(range(10, 25, 2))


def test_an_atomic_tuple():
    program = """
src: In[i32, N]
low: Out[i32, 4]
total: Out[i32, 4]
both[i] = (2**31 - 1, 0)
for r in range(N):
    both[r % 4] = (min(both[r % 4][0], src[r]), both[r % 4][1] + src[r])
low[i] = both[i][0]
total[i] = both[i][1]
both.update(0).atomic().vectorize(r, 8).gpu_tile(r, ro, ri, 32)
"""
    assert widths(built(program), "both[0]", "atomic") == widths(built(program), "both[1]", "atomic") == [4] * 4
    check_everywhere(program, SIZES)


def test_a_failed_check_writes_nothing():
    out = np.full(8, 7, np.int32)
    with pytest.raises(vecc.Error, match="src"):
        vecc.loads(flat("src[x + 1]", source="M"))(src=np.zeros(8, np.int32), out=out, device=DEVICE)
    assert (out == 7).all()


def test_a_trace_has_every_lane(tmp_path):
    from tests.cli.commands import vecc as command

    (tmp_path / "t.vp").write_text("out: Out[i32, N]\nf[x] = x * x\nout[x] = i32(f[x])\nf.vectorize(x, 4)\n")
    result = command("run", tmp_path / "t.vp", "N=6", f"out={tmp_path / 'o.npy'}", "--device", DEVICE, "--trace", "f")
    assert all(f"f[{x}] = {x * x}\n" in result.output for x in range(6))


@pytest.mark.parametrize("generator", ["sum", "max", "argmin", "argmax"])
@pytest.mark.parametrize(
    "schedule",
    ["", "gpu_threads(k)", "vectorize(k, 4).gpu_threads(k)", "split(k, ko, ki, 64).gpu_blocks(ko).gpu_threads(ki)"],
)
def test_reductions_across_threads(generator, schedule):
    program = f"src: In[i8, H, W]\nout: Out[i64, H]\nout[y] = {generator}(src[y, k] for k in range(1, W) if k != 3)\n"
    program += schedule and f"out.reduction(0).{schedule}\n"
    assembly = built(program).module.assembly
    assert "shfl.sync.bfly" in assembly
    check_everywhere(program, [{"H": 3, "W": width} for width in (0, 2, 37, 1500)], ["aligned", "odd"])


def test_every_pass_can_be_dumped():
    program = built("bench/blur").program
    dumps = {name: program.dump(name) for name in PASS_NAMES}
    assert "stage out for y in range(" in dumps["stages"]
    assert "vector x.lane in range(16):" in dumps["loops"]
    assert "align 16" in dumps["hoist"]
