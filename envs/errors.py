"""The errors that Headrace raises on purpose. Each message says what to do next."""


class HeadraceError(Exception):
    """A run cannot go on. The command line shows the message without a traceback."""


class InputError(HeadraceError, ValueError):
    """A setting, a file or an environment is wrong."""


class RewardError(HeadraceError):
    """A reward raised, timed out, or returned something that is not a reward."""
