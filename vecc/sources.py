"""Where a pipeline comes from: text to parse, or a `Pipeline` that was built without text."""

from __future__ import annotations

from msgspec import Struct

from vecc.ir.errors import Error
from vecc.ir.pipeline import Pipeline
from vecc.targets import Options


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

    def pipeline(self, options: Options) -> Pipeline:
        from vecc.frontend import parse  # not on a cache hit

        return parse(
            self.text, self.file, define=dict(options.define), assume=options.assume, target=options.target.name
        )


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
