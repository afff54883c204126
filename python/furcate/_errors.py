"""One exception for each kind of error."""


class Error(Exception):
    """The base of all that furcate raises."""


class InputError(Error, ValueError):
    """A request, a table or a keyword is malformed."""


class LimitError(Error, ValueError):
    """A request is well formed but too large."""


class CheckpointError(Error):
    """A model's files are missing, damaged or do not belong together."""


class UnsupportedError(Error):
    """An architecture, an option or a way of use is not implemented."""


class DownloadError(Error):
    """A model could not be fetched."""


class DeviceError(Error):
    """A device is missing, too small or has failed."""


class TemplateError(Error):
    """A chat or prompt template is broken, or refused its input."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class ModelError(Error):
    """The model, or furcate itself, has failed."""
