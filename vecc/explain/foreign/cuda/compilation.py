"""What nvcc is told about one source, besides its text and the arch."""

from __future__ import annotations

import re

from msgspec import Struct
from msgspec.structs import replace

from vecc.targets import Options


class Compilation(Struct, frozen=True):
    """How a CUDA source is compiled. Paths are absolute, or relative to the current folder."""

    nvcc: str | None = None
    """By default, the one that vecc installs."""
    flags: tuple[str, ...] = ()
    """nvcc puts these into a shell command, so they are only ever vecc's own or those typed after `--`."""
    preprocessor_flags: tuple[str, ...] = ()
    """Such as `-I` and `-D`, in gcc's spelling. They reach the host compiler in a file, so they may hold any text."""
    first_headers: tuple[str, ...] = ()
    """Included after CUDA's own and before the source, as by `-include`."""
    is_cuda: bool = False
    """Whether the file is known to be CUDA source, whatever its name."""

    @property
    def ptxas_flags(self) -> tuple[str, ...]:
        """What these flags would tell ptxas, as far as that bears on registers and spills."""
        text = " ".join(self.flags)
        flags = [f"--maxrregcount={count}" for count in re.findall(r"-maxrregcount[= ]([0-9]+)", text)[-1:]]
        return (*flags, *["--compile-only"] * bool(re.search(r"-(?:rdc|relocatable-device-code)[= ]true", text)))

    def with_options(self, options: Options) -> Compilation:
        """With vecc's own `-D` and `--fast-math`."""
        macros = (f"-D{name}={value}" for name, value in options.define)
        flags = (*["--use_fast_math"] * options.fast_math, *self.flags)
        return replace(self, flags=flags, preprocessor_flags=(*self.preprocessor_flags, *macros))


PLAIN = Compilation()
