"""Errors that the user can act on."""


class MetaProxError(Exception):
    """The message names the cause and what to change. The command line prints it without a traceback."""


class SolverError(MetaProxError):
    """A base learner could not reach its tolerance."""
