from tests.cli.conftest import own_folder

__all__ = ["own_folder"]
