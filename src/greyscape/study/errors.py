"""The one error that means the user's study or data are at fault."""


class StudyError(ValueError):
    """The message names the place, the cause and the remedy. The commands exit with status 2."""
