"""Errors meant for users. Each message gives the cause and the remedy, and is shown with no traceback."""


class DriftlineError(Exception):
    """The work failed."""

    exit_status = 1


class BadInputError(DriftlineError, ValueError):
    """A setting, a file or the data is wrong."""

    exit_status = 2


class UnknownFeaturesWarning(UserWarning):
    """A model was asked about rows that have none of its features."""

    def __str__(self) -> str:
        return "These rows share no feature with the model, so it answers without them. Check their names."
