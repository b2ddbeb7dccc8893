"""The one exception that stands for a mistake the user can mend."""


class UserError(Exception):
    """Names the file or setting at fault and the remedy. The command line prints it as one line."""
