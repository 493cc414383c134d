"""Where a pipeline comes from: text to parse, or a `Pipeline` that was built without text."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from vecc.files import ImportedFile, display_name, read_pipeline, read_text
from vecc.ir.errors import Error
from vecc.ir.pipeline import Pipeline
from vecc.targets import Options

_IMPORT = re.compile(r"\bfrom[\s\\]++([^\s\\]++)[\s\\]++import\b")
"""It also matches in a comment, which costs only a read. A parser would be too slow for a hit in the cache."""


class PipelineSource(Struct, frozen=True):
    """Plain data, whose fields hold all that the pipeline is made from, and never a path to read later.

    So a source can be hashed and pickled as it is, and its digest needs no compiler. A field that a kind of source
    gains is part of all three.
    """

    file: str
    """Names the pipeline, and stands in messages."""

    @property
    def digest(self) -> str:
        """The same in every process for equal sources, and different for all others."""
        from hashlib import sha256  # It loads OpenSSL, which a compile without the cache does not need.

        return sha256(ascii(self).encode()).hexdigest()

    def pipeline(self, options: Options) -> Pipeline:
        """With the `define` and `assume` of `options` applied, and the schedule for its target."""
        raise NotImplementedError


class TextSource(PipelineSource, frozen=True):
    text: str
    imports: tuple[ImportedFile, ...] = ()

    @staticmethod
    def with_imports(file: str, text: str) -> TextSource:
        """Reads what the text imports from the folder of `file`, which for a bare name is the current one."""
        found: dict[str, ImportedFile] = {}
        texts = [text]
        for importer in texts:
            for name in _IMPORT.findall(importer) if "import" in importer else ():
                if (module := unicodedata.normalize("NFKC", name)).isidentifier() and module not in found:
                    found[module] = _read_import(module, file, text)
                    texts.append(found[module].text)
        return TextSource(file, text, tuple(found.values()))

    @staticmethod
    def read(path: str) -> TextSource:
        return TextSource.with_imports(display_name(path), read_pipeline(path))

    @property
    def text_digest(self) -> str:
        """Like `digest`, but the same in any folder."""
        imports = tuple(ImportedFile(each.module, "", each.text) for each in self.imports)
        return TextSource("", self.text, imports).digest

    @property
    def texts(self) -> dict[str, str]:
        """By file, its own first."""
        return {self.file: self.text} | {each.file: each.text for each in self.imports if not each.problem}

    def pipeline(self, options: Options) -> Pipeline:
        from vecc.frontend import parse  # not on a cache hit

        define, target = dict(options.define), options.target.name
        return parse(self.text, self.file, imports=self.imports, define=define, assume=options.assume, target=target)


def imported_files(paths: Iterable[str]) -> Iterator[str]:
    """What the `.vp` files among these import. Whoever reads one in earnest will say why it cannot be read."""
    for path in (path for path in paths if path.lower().endswith(".vp") and os.path.isfile(path)):
        with suppress(Error):
            imports = TextSource.read(path).imports
            # Files that import each other are in error, and none of them may pass for a mere part.
            yield from () if any(each.is_pipeline for each in imports) else (each.file for each in imports)


def _read_import(module: str, pipeline_file: str, pipeline_text: str) -> ImportedFile:
    file = os.path.join(os.path.dirname(pipeline_file), f"{module}.vp")
    try:
        text = read_text(file)
    except Error as error:
        return ImportedFile(module, file, problem=f"{error.span}: {error.message}" if error.span else error.message)
    return ImportedFile(module, file, text, is_pipeline=(file, text) == (pipeline_file, pipeline_text))


class BuiltSource(PipelineSource, frozen=True):
    encoded: bytes
    """A `Pipeline` itself is compared by identity, and may be nested too deeply for `pickle`."""

    @staticmethod
    def of(pipeline: Pipeline) -> BuiltSource:
        from vecc.ir import codec

        return BuiltSource(pipeline.file, codec.encode(pipeline))

    def pipeline(self, options: Options) -> Pipeline:
        if options.define or options.assume:
            raise Error(f"{self.file} has no text for `define` or `assume` to add to", help="give them to its builder")
        from vecc.ir import codec

        pipeline: Pipeline = codec.decode(self.encoded)
        return pipeline
