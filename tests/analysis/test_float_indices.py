import pytest

from vecc.backends import emit
from vecc.driver import compile_source
from vecc.targets import Options

HEAD = "a: In[f32, W]\nout: Out[f32, W]\nf[x] = a[x] / 3\nf.compute_root()\ne = clamp_edges(a)\n"


@pytest.mark.parametrize(
    ("formula", "exact"),
    [
        ("f[x] * f[x] + e[x + 1]", []),
        ("f[x] + e[i32(a[x])]", []),
        ("f[x] + e[i32(x / 3)]", ["out"]),
        ("f[x] + (1.5, 2, 3, 4, 5, 9)[u8(a[x] * 3) % 6]", ["out"]),
        ("e[i32(f[x])] * 2", ["f"]),
        ("f[x] + sum(e[k] for k in range(clamp(i32(a[x] * 3), 0, 9)))", ["out"]),
    ],
)
def test_fast_math_leaves_alone_the_kernels_that_indices_come_of(formula, exact):
    options = Options(fast_math=True)
    program = compile_source(f"{HEAD}out[x] = {formula}", "p.vp", options)
    modules = {s.name: emit([program.kernel(s, s.variants[-1])], "p", "p.vp", options) for s in program.plan.steps}
    assert [name for name, module in modules.items() if "reassoc" not in module.llvm_ir] == exact
