from tests.support.nvidia import this_machine

__all__ = ["this_machine"]
