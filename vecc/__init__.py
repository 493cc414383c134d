"""vecc compiles array pipelines to wide GPU loads and stores, and explains the ones that stay scalar."""

__version__ = "0.1.0"
__all__ = ["Error", "Estimate", "Pipeline", "Profile", "load", "loads"]

TYPE_CHECKING = False  # Type checkers take this name as true, and `typing` need not be imported.
if TYPE_CHECKING:
    from vecc import torch as torch
    from vecc.api.estimate import Estimate
    from vecc.api.pipeline import Pipeline, load, loads
    from vecc.ir.errors import Error
    from vecc.runtime.record import Profile
else:
    _HOMES = {"Error": "vecc.ir.errors", "Estimate": "vecc.api.estimate", "Profile": "vecc.runtime.record"}

    def __getattr__(name: str) -> object:
        """Every command imports this package, and most have no use for NumPy."""
        if name not in __all__ and name != "torch":
            raise AttributeError(f"module 'vecc' has no attribute {name!r}")
        from importlib import import_module

        if name == "torch":
            return import_module("vecc.torch")
        return getattr(import_module(_HOMES.get(name, "vecc.api.pipeline")), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
