"""The C header, and a launcher that reads only `launch.json`, refuse and launch just what Python does."""

import ctypes
import json
import random
from itertools import product

import pytest

from tests.runtime.cuda import mock_driver
from tests.runtime.cuda.mock_driver import WARNINGS, MockDriver, cuda_include, needs_gcc, run
from vecc.backends.host.as_c import type_name
from vecc.backends.host.formulas import HostFormulas
from vecc.backends.host.header import c_header
from vecc.backends.host.manifest import launch_json
from vecc.explain.files import Source, build_pipeline
from vecc.ir.arguments import declared_extents, exclusive_pairs
from vecc.ir.arithmetic import compute, convert, evaluate, to_bits
from vecc.ir.errors import Error
from vecc.ir.expr import Op, Role
from vecc.ir.types import ELEMENT_TYPES, U64
from vecc.plans import choice_at, choose_plans, general_plan
from vecc.runtime.arguments.binding import Binder
from vecc.runtime.arguments.kind import Description
from vecc.runtime.arguments.layout import Layout, OverlapTest
from vecc.runtime.libraries.numpy_arrays import NUMPY
from vecc.runtime.planning import plan_launches
from vecc.sources import TextSource
from vecc.targets import Options, find_target

PROGRAMS = {
    "scale": """
src: In[f16, H, W]
gain: f16
bias: f32
out: Out[f32, H, W]
out[y, x] = src[y, x] * gain + bias
""",
    "stages": """
src: In[u8, H, W + 2]
shift: i32
out: Out[u16, H, W]
assume(-1 <= shift)
rows[y, x] = u16(src[y, x]) + src[y, x + 1 + shift]
out[y, x] = rows[y, x] + rows[y, min(x + 1, W - 1)]
rows.compute_root()
""",
    "zoom": """
src: In[f32, H, W]
zoom: f32
out: Out[f32, H, W]
out[y, x] = src[y, i32(f32(x) * zoom * 0.5)]
""",
    "tall": """
seed: u64
flip: bool
out: Out[u64, H, W // 2]
out[y, x] = (seed if flip else seed * 3) + u64(x + y)
out.gpu_tile(y, x, yo, xo, yi, xi, 1, 32)
""",
}
PLANES = """
src: In[f32, H, W]
gain: f32
out: Out[f32, H, W]
out[y, x] = src[y, x] - gain * sum(src[j, i] for j in range(H) for i in range(W)) / H
"""
SCRATCH_ADDRESS = 1 << 30
"""The mock gives this for every allocation, and no array here is near it."""


def outputs_of(text, file, options):
    build = build_pipeline(Source(file, text.encode()), options)
    plan, launches, target = build.plan, build.launches(), options.target
    return launch_json(plan, launches, target), c_header(plan, launches, target, build.module.assembly), build.module


def random_call(plan, generator):
    """Mostly valid. The addresses are made up, since nothing runs."""
    pick, values = generator.choice, {}
    for each in plan.parameters:
        is_size = each.variable.symbol.role is Role.SIZE
        choices = [0, 1, 3, 64, 64, 1027, 140_000] if is_size else [0, 0, 1, -1, -1, 2, -2, 0.3]
        values[each.variable] = convert(pick(choices), each.variable.type)
    arrays = {}
    for n, buffer in enumerate(plan.buffers):
        shape = tuple(extent + (generator.random() < 0.03) for extent in evaluate(declared_extents(buffer), values))
        row = max(shape[1], 1)
        strides = pick(
            [(row, 1)] * 4 + [(row + -row % 32, 1), (row + 3, 1), (-row, 1), (1, shape[0]), (2 * row, 2), (1, 1)]
        )
        address = (1 + n * (generator.random() > 0.05) << 44) + pick([0] * 6 + [1, 4, 8, 16])
        arrays[buffer.name] = (address, shape, strides)
    return arrays, {each.name: values[each.variable] for each in HostFormulas(plan).passed}


def python_launches(choices, arrays, scalars):
    plan, described = general_plan(choices), {}
    for buffer in plan.buffers:
        address, shape, strides = arrays[buffer.name]
        strides_bytes = tuple(stride * buffer.type.bytes for stride in strides)
        described[buffer.name] = Description(NUMPY, address, None, buffer.type, shape, strides_bytes, True, None)
    try:
        binding = Binder(plan, ()).bind(
            described, {p.variable: scalars[p.name] for p in plan.parameters if p.name in scalars}
        )
    except Error as error:
        return error.message
    words = [address for address, _, _ in arrays.values()]
    for first, second in exclusive_pairs(plan.buffers):
        if OverlapTest(binding.layouts[first], binding.layouts[second])(words[first], words[second]):
            return f"the output {plan.buffers[first].name} may overlap {plan.buffers[second].name}"
    words += [to_bits(binding.values[each.variable], each.variable.type) for each in plan.parameters]
    compiled = choice_at(choices, binding.values).program
    words += [SCRATCH_ADDRESS] * len(compiled.plan.scratch)
    calls = plan_launches(compiled, binding.values).calls
    return [(call.launch.kernel, *call.grid, *call.block, *call.arguments(words)) for call in calls]


def json_launches(manifest, arrays, scalars):
    """What docs/c.md tells a host program to do."""

    def work_out(first_block=(0, 0, 0)):
        values = []
        for row in manifest["formulas"]:
            type = ELEMENT_TYPES[row["type"]]
            match row["op"]:
                case "const":
                    values.append((float if type.is_float else int)(row["value"]))
                case "parameter":
                    values.append(scalars[row["name"]])
                case "address":
                    values.append(arrays[row["name"]][0])
                case "shape" | "stride":
                    values.append(arrays[row["name"]][1 if row["op"] == "shape" else 2][row["axis"]])
                case "scratch":
                    values.append(SCRATCH_ADDRESS)
                case "first_block":
                    values.append(first_block[row["axis"]])
                case op:
                    values.append(compute(Op[op.upper()], type, [values[n] for n in row["args"]]))
        return values

    values = work_out()
    for check in manifest["checks"]:
        if not values[check["formula"]]:
            return check["message"].format(*(values[n] for n in check["shown"]))
    types = {buffer["name"]: ELEMENT_TYPES[buffer["type"]] for buffer in manifest["buffers"]}
    for pair in manifest["must_not_overlap"]:
        if OverlapTest(*(Layout(types[name], *arrays[name][1:]) for name in pair))(*(arrays[name][0] for name in pair)):
            return "the output {} may overlap {}".format(*pair)
    kernels, limits, made = {each["name"]: each for each in manifest["kernels"]}, manifest["grid_limits"], []
    for step in manifest["steps"]:
        kernel = next(
            kernels[name] for name in step["kernels"] if all(values[c["formula"]] for c in kernels[name]["when"])
        )
        grid, block = ([values[extent["formula"]] for extent in kernel[key]] for key in ("grid", "block"))
        for backwards in product(*(range(0, grid[axis], limits[axis]) for axis in (2, 1, 0))):
            piece = work_out(first := backwards[::-1])
            words = [to_bits(piece[p["formula"]], ELEMENT_TYPES.get(p["type"], U64)) for p in kernel["parameters"]]
            made.append((kernel["name"], *(min(grid[n] - first[n], limits[n]) for n in range(3)), *block, *words))
    return made


@pytest.fixture(scope="module", params=[*PROGRAMS, "scale_two_plans", "stages_two_plans", "planes_as_rows"])
def case(request):
    name, _, has_plans = request.param.partition("_")
    text, file = PROGRAMS.get(name, PLANES), f"{request.param}.vp"
    options = Options(sizes=(("H", 64),), constants=(("H", 64),) * bool(has_plans))
    if text is PLANES:
        options = Options(sizes=(("H", 64), ("W", 3)), plane_length=192)
    choices, generator = choose_plans(TextSource(file, text).pipeline(options), options), random.Random(0)
    assert len(choices) == 1 + bool(has_plans)
    calls = [random_call(general_plan(choices), generator) for _ in range(150)]
    expected = [python_launches(choices, *call) for call in calls]
    assert 10 < sum(isinstance(each, str) for each in expected) < 120
    return general_plan(choices), calls, expected, *outputs_of(text, file, options)[:2]


def test_json_is_enough_to_launch(case):
    plan, calls, expected, manifest, _ = case
    manifest = json.loads(manifest)
    assert manifest["schema"] == 1
    assert [json_launches(manifest, *call) for call in calls] == expected
    if plan.name == "tall":
        assert any(isinstance(each, list) and len(each) > 1 for each in expected), "no grid went in pieces"


@needs_gcc
def test_header_makes_the_same_launches(case, tmp_path):
    plan, calls, expected, _, header = case
    passed = HostFormulas(plan).passed
    arguments = [f"&arrays[{n}]" for n in range(len(plan.buffers))]
    arguments += [
        f"({type_name(p.variable.type)}){'reals' if p.variable.type.is_float else 'wholes'}[{n}]"
        for n, p in enumerate(passed)
    ]
    (tmp_path / "call.c").write_text(f"""{header}
int call(vecc_array *arrays, double *reals, int64_t *wholes, vecc_error *error) {{
    static {plan.name}_module module;
    (void)reals, (void)wholes;
    if (!module.handle && {plan.name}_load(&module)) return 99;
    return {plan.name}_launch(&module, (CUstream)7, {", ".join(arguments)}, error);
}}""")
    driver = MockDriver(library := mock_driver.build(tmp_path, f"libmock_{plan.name}.so"))
    driver.set("memory_is_real", 0)
    run(
        "gcc",
        "-std=c99",
        *WARNINGS,
        "-shared",
        "-fPIC",
        tmp_path / "call.c",
        library,
        "-lm",
        "-o",
        tmp_path / "call.so",
    )
    run("g++", "-std=c++17", *WARNINGS, "-fsyntax-only", f"-I{cuda_include()}", "-xc++", tmp_path / "call.c")
    call, message = ctypes.CDLL(tmp_path / "call.so").call, ctypes.create_string_buffer(512)
    for (arrays, scalars), wanted in zip(calls, expected, strict=True):
        words = [
            word
            for address, shape, strides in arrays.values()
            for word in (address, *shape, *[0] * 6, *strides, *[0] * 6)
        ]
        values = list(scalars.values())
        reals, wholes = (ctypes.c_double * 8)(*values), (ctypes.c_int64 * 8)(*map(int, values))
        status = call((ctypes.c_int64 * len(words))(*words), reals, wholes, message)
        log = driver.log()
        assert [line[0] for line in log].count("allocate") == [line[0] for line in log].count("free")
        launches = [(line[1], *map(int, line[4:])) for line in log if line[0] == "launch" and line[3] == "7"]
        assert (message.value.decode() if status < 0 else launches) == wanted
        assert status <= 0 and not (status and launches)


@needs_gcc
@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_awkward_names_compile_and_two_headers_go_together(target, tmp_path):
    text = "int: In[f32, NULL]\nété: f32\nerror: i8\nmodule: Out[f32, NULL]\nmodule[x] = int[x] * été + error\n"
    options = Options(find_target(target))
    headers = [outputs_of(text, file, options)[1] for file in ("3 é*??.vp", "switch.vp")]
    (tmp_path / "both.c").write_text("".join(headers * 2))
    run("gcc", "-std=c99", *WARNINGS, "-O2", "-c", f"-I{cuda_include()}", "both.c", cwd=tmp_path)
    run("g++", "-std=c++17", *WARNINGS, "-fsyntax-only", "-xc++", "both.c", cwd=tmp_path)


@needs_gcc
@pytest.mark.parametrize("compiler", [("gcc", "-std=c99", "-fopenmp"), ("g++", "-std=c++17")])
def test_cpu_header_drives_the_object(compiler, tmp_path):
    _, header, module = outputs_of(PROGRAMS["stages"], "stages.vp", Options(find_target("cpu")))
    (tmp_path / "stages.o").write_bytes(module.object_code)
    (tmp_path / "main.c").write_text(
        header
        + """
int main(void) {
    static uint8_t src[300][702];
    static uint16_t out[300][700];
    vecc_array from = {(uintptr_t)src, {300, 702}, {702, 1}}, to = {(uintptr_t)out, {300, 700}, {700, 1}};
    long total = 0;
    for (int y = 0; y < 300; y++) memset(src[y], y % 7, 702);
    printf("%d %d ", stages_launch(&from, &to, 1, NULL), stages_launch(&from, &to, 2, NULL));
    for (int y = 0; y < 300; y++) for (int x = 0; x < 700; x++) total += out[y][x] == y % 7 * 4;
    return !printf("%ld", total);
}"""
    )
    run(*compiler, *WARNINGS, "-O1", "main.c", "stages.o", "-lm", "-o", "main", cwd=tmp_path)
    assert run(tmp_path / "main") == "0 -2 210000"
