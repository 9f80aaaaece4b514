"""The errors that Headrace raises on purpose. Each message says what to do next."""

import traceback


class HeadraceError(Exception):
    """A run cannot go on. The command line shows the message without a traceback."""


class InputError(HeadraceError, ValueError):
    """A setting, a file or an environment is wrong."""


class RewardError(HeadraceError):
    """A reward raised, timed out, or returned something that is not a reward."""


class ConvergenceWarning(UserWarning):
    """A run ended with draws, or a model, that cannot be trusted."""


def own_traceback(error: BaseException) -> str:
    """The traceback from where the user's code begins."""
    frame, ours = error.__traceback__, ("headrace.", "importlib.", "torch._functorch.")
    while frame and frame.tb_frame.f_globals.get("__name__", "").startswith(ours):
        frame = frame.tb_next
    return "".join(traceback.format_exception(type(error), error, frame)).rstrip()
