"""`NAME.h`: checks the arguments and launches the kernels from C or C++, as the Python launcher would."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from vecc.backends.host.as_c import Body, comment_text, identifier, line_strings, string, type_name
from vecc.backends.host.formulas import HostFormulas, Substitution
from vecc.ir.arguments import exclusive_pairs, extents
from vecc.ir.build import all_of
from vecc.ir.expr import TRUE, Expr, Role
from vecc.ir.pipeline import Buffer
from vecc.ir.plan import FIRST_BLOCK, Check, Launch, Plan
from vecc.ir.printer import show
from vecc.ir.types import U64
from vecc.ir.wording import plural
from vecc.targets import Target


def c_header(plan: Plan, launches: Mapping[str, Sequence[Launch]], target: Target, assembly: str) -> str:
    """`launches` has each step's variants in order, by the step's name. For `cuda`, `assembly` is embedded."""
    if target.name not in ("cuda", "cpu"):
        advice = "the launch.json beside this file says how to launch"
        return f'#error "vecc writes no C launcher for {target.name}; {advice}"\n'
    writer = _Header(plan, launches, target)
    parts = [fixed_part("common")]
    parts += (
        [fixed_part("cuda"), writer.cuda_module(assembly)]
        if writer.is_cuda
        else [fixed_part("cpu"), writer.cpu_kernels()]
    )
    guard = f"VECC_PIPELINE_{writer.prefix}_H"
    return "\n".join([writer.summary(), f"#ifndef {guard}\n#define {guard}\n", *parts, writer.launcher(), "#endif\n"])


def fixed_part(name: str) -> str:
    """C that is the same in every header. Each part has a guard, so that one program can include several headers."""
    return (Path(__file__).with_name("c") / f"{name}.h").read_text(encoding="ascii")


class _Header:
    def __init__(self, plan: Plan, launches: Mapping[str, Sequence[Launch]], target: Target) -> None:
        self._plan, self._launches, self._target = plan, launches, target
        self._host = HostFormulas(plan)
        self._kernels = {each.kernel: n for n, each in enumerate(k for s in plan.steps for k in launches[s.name])}
        self.is_cuda = target.name == "cuda"
        name = identifier(plan.name)
        self.prefix = name if name[:1].isalpha() else f"vp_{name}"
        # The prefix keeps a name from being a keyword or a macro, and the number from meeting another's spelling.
        declared = [*(buffer.name for buffer in plan.buffers), *(each.name for each in self._host.passed)]
        self._names = {name: f"arg{'' if name.isascii() else n}_{identifier(name)}" for n, name in enumerate(declared)}
        self._body = Body(self._inputs())

    def _inputs(self) -> dict[Expr, str]:
        inputs = {variable: f"piece.first[{axis}]" for axis, variable in enumerate(FIRST_BLOCK)}
        for buffer in self._plan.buffers:
            array = self._names[buffer.name]
            inputs[buffer.address] = f"(int64_t){array}->address"
            inputs |= {extent: f"{array}->shape[{axis}]" for axis, extent in enumerate(extents(buffer))}
            inputs |= {stride: f"{array}->stride[{axis}]" for axis, stride in enumerate(buffer.strides)}
        for each in self._host.passed:
            type, name = each.variable.type, self._names[each.name]
            inputs[each.variable] = f"vecc_{type}({name})" if type.is_float else f"(int64_t){name}"
        return inputs | {each.address: f"(scratch + offset{n})" for n, each in enumerate(self._plan.scratch)}

    def _signature(self) -> str:
        parameters = [
            *([f"const {self.prefix}_module *module", "CUstream stream"] if self.is_cuda else []),
            *(f"const vecc_array *{self._names[buffer.name]}" for buffer in self._plan.buffers),
            *(f"{type_name(each.variable.type)} {self._names[each.name]}" for each in self._host.passed),
            "vecc_error *error",
        ]
        return f"int {self.prefix}_launch({', '.join(parameters)})"

    def summary(self) -> str:
        lines = [f"{self._plan.name}, compiled by vecc for {self._target.name} {self._target.arch}. Do not edit.", ""]
        if self.is_cuda:
            lines += [f"int {self.prefix}_{verb}({self.prefix}_module *module);" for verb in ("load", "unload")]
        lines += [f"{self._signature()};", ""]
        for buffer in self._plan.buffers:
            parts = ", ".join([str(buffer.type), *map(show, buffer.shape)])
            lines.append(f"  {self._names[buffer.name]}: {buffer.direction}[{parts}]")
        for each in self._host.passed:
            meaning = "a size" if each.variable.symbol.role is Role.SIZE else str(each.variable.type)
            lines.append(f"  {self._names[each.name]}: {meaning}{'' if each.default is None else f' = {each.default}'}")
        if count := max(buffer.leading for buffer in self._plan.buffers):
            lines += ["", f"Pass the leading axes of each array as exactly {plural(count, 'axis', 'axes')}."]
        lines += ["", "Each gives VECC_OK, or a status whose cause a launch puts in `error`, which may be NULL."]
        if self.is_cuda:
            lines.append("A module belongs to the context that is current when it is loaded. Link with -lcuda -lm.")
        else:
            lines.append("Link with the object file and -lm, and compile with -fopenmp to use every core.")
        return "\n".join(["/*", *(f" * {comment_text(line)}".rstrip() for line in lines), " */"])

    def cuda_module(self, ptx: str) -> str:
        prefix, names = self.prefix, "".join(f"{string(name)}, " for name in self._kernels)
        text = "\n        ".join(line_strings(ptx))
        load = "vecc_cuda_load(&module->handle, ptx, module->kernels, names)"
        support, pool, loading, unloading = "", "", f"return {load};", ""
        if self._plan.scratch:
            support, pool = f"{fixed_part('cuda_scratch')}\n", "\n    CUmemoryPool pool;"
            loading = f"""int status = {load};
    if (!status && (status = vecc_cuda_pool(&module->pool)) != 0) (void)cuModuleUnload(module->handle);
    return status;"""
            unloading = "if (module->pool) (void)cuMemPoolDestroy(module->pool);\n    "
        return f"""\
{support}typedef struct {prefix}_module {{
    CUmodule handle;
    CUfunction kernels[{max(len(self._kernels), 1)}];{pool}
}} {prefix}_module;

static inline int {prefix}_load({prefix}_module *module) {{
    static const char *const names[] = {{{names}NULL}};
    static const char ptx[] =
        {text or '""'};
    {loading}
}}

static inline int {prefix}_unload({prefix}_module *module) {{
    {unloading}return (int)cuModuleUnload(module->handle);
}}
"""

    def cpu_kernels(self) -> str:
        declarations = "".join(f"vecc_kernel {name};\n" for name in self._kernels)
        return f'#ifdef __cplusplus\nextern "C" {{\n#endif\n{declarations}#ifdef __cplusplus\n}}\n#endif\n'

    def launcher(self) -> str:
        body, plan = self._body, self._plan
        maybe_unused = [
            *(("module", "stream") if self.is_cuda else ()),
            *(self._names[p.name] for p in self._host.passed),
        ]
        body.line(" ".join(["int status = VECC_OK;", *(f"(void){name};" for name in maybe_unused)]))
        for buffer in plan.buffers:
            self._refuse(f"!{self._names[buffer.name]}", "VECC_ERROR_ARGUMENT", f"missing argument {buffer.name}")
        facts_and_bounds = set(plan.checks)
        for check in self._host.checks:
            self._check(check, "VECC_ERROR_CHECK" if check in facts_and_bounds else "VECC_ERROR_ARGUMENT")
        for output, other in ((plan.buffers[a], plan.buffers[b]) for a, b in exclusive_pairs(plan.buffers)):
            test = f"vecc_may_overlap({self._footprint(output)}, {self._footprint(other)})"
            self._refuse(test, "VECC_ERROR_OVERLAP", f"the output {output.name} may overlap {other.name}")
        if plan.scratch:
            self._allocate_scratch()
        for step in plan.steps:
            body.line(f"/* {comment_text(step.name)} */")
            with body.block(f"if ({body.value(self._host.substitute(step.when.formula))})" if step.when else ""):
                self._choose(self._launches[step.name], self._host.substitution_for(step))
        if plan.scratch:
            body.line("vecc_cuda_free(memory, module->pool, stream);" if self.is_cuda else "free(memory);")
        return "\n".join([f"static inline {self._signature()} {{", *body.lines, "    return status;", "}\n"])

    def _footprint(self, buffer: Buffer) -> str:
        return f"vecc_footprint_of({self._names[buffer.name]}, {len(buffer.shape)}, {buffer.type.bytes})"

    def _check(self, check: Check, status: str) -> None:
        if (condition := self._host.substitute(check.condition)) is not TRUE:
            shown = [self._host.substitute(value) for value in check.shown]
            self._refuse(f"!{self._body.value(condition)}", status, check.message, shown)

    def _refuse(self, test: str, status: str, message: str, shown: Sequence[Expr] = ()) -> None:
        message, values = message.replace("%", "%%"), ""
        with self._body.block(f"if ({test})"):
            for value in shown:
                code, c_type = _printed_as(value)
                message = message.replace("{}", code, 1)
                values += f", ({c_type}){self._body.value(value)}"
            self._body.line(f"return vecc_fail(error, {status}, {string(message)}{values});")

    def _allocate_scratch(self) -> None:
        body = self._body
        body.line("const int64_t offset0 = 0;")
        for n, scratch in enumerate(self._plan.scratch):
            size = body.value(self._host.substitute(scratch.size_bytes))
            body.line(f"const int64_t offset{n + 1} = vecc_after(offset{n}, {size});")
        size = f"(size_t)offset{len(self._plan.scratch)} + 256"
        if self.is_cuda:
            body.line("CUdeviceptr memory = 0;")
            body.line(f"status = vecc_cuda_allocate(&memory, {size}, module->pool, stream);")
            body.line('if (status) return vecc_fail(error, status, "allocating failed with CUresult %d", status);')
        else:
            body.line(f"void *const memory = malloc({size});")
            self._refuse("!memory", "VECC_ERROR_MEMORY", "there is not enough memory for intermediate results")
        body.line("const int64_t scratch = (int64_t)(((uintptr_t)memory + 255) / 256 * 256);")
        body.line("(void)scratch;")

    def _choose(self, launches: Sequence[Launch], substitute: Substitution) -> None:
        tests = [self._body.value(substitute(all_of(each.formula for each in launch.when))) for launch in launches[:-1]]
        openings = [*(f"{'else ' * bool(n)}if ({test})" for n, test in enumerate(tests)), "else" * bool(tests)]
        for opening, launch in zip(openings, launches, strict=True):
            with self._body.block(opening):
                self._launch(launch, substitute)

    def _launch(self, launch: Launch, substitute: Substitution) -> None:
        body = self._body
        grid = ", ".join([body.value(substitute(extent)) for extent in launch.grid])
        body.line(f"vecc_piece piece = vecc_first_piece({grid});")
        with body.block("for (; !status && piece.size[0]; vecc_next_piece(&piece))"):
            words = [body.bits(substitute(each.formula), each.variable.type) for each in launch.arguments]
            names = [show(each.variable) for each in launch.arguments]
            if not self.is_cuda:
                words[:0], names[:0] = (f"(uint64_t)piece.size[{axis}]" for axis in range(3)), ["grid"] * 3
            body.line("uint64_t words[] = {")
            for word, name in zip(words or ["0"], names or ["unused"], strict=True):
                body.line(f"    {word}, /* {comment_text(name)} */")
            body.line("};")
            if not self.is_cuda:
                body.line(f"vecc_cpu_launch({launch.kernel}, words);")
                return
            block = ", ".join([body.value(substitute(extent)) for extent in launch.block])
            body.line(f"const int64_t block[] = {{{block}}};")
            body.line(f"void *pointers[{max(len(words), 1)}]; /* for {launch.kernel} */")
            kernel = f"module->kernels[{self._kernels[launch.kernel]}]"
            body.line(
                f"status = vecc_cuda_launch({kernel}, &piece, block, words, pointers, {len(words)}, stream, error);"
            )


def _printed_as(value: Expr) -> tuple[str, str]:
    if value.type.is_float:
        return "%g", "double"
    return ("%llu", "unsigned long long") if value.type is U64 else ("%lld", "long long")
