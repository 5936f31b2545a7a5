"""Makes SIGTERM unwind the stack as Ctrl-C does, so that children are ended and jobs accounted for."""

import signal


class Terminated(SystemExit):
    pass


def unwind_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, _terminate)


def _terminate(number: int, _frame: object) -> None:
    raise Terminated(128 + number)
