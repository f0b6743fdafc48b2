"""What goes wrong, by the C library's statuses."""


class Error(Exception):
    """The base of Portfire's exceptions. The message gives the cause and the remedy."""

    __module__ = "portfire"


class UsageError(Error):
    """A call or an option breaks a rule of the interface."""

    __module__ = "portfire"


class BadInputError(Error, ValueError):
    """A model or an argument is missing, damaged or does not fit."""

    __module__ = "portfire"


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but Portfire cannot do it."""

    __module__ = "portfire"


class DeviceError(Error, RuntimeError):
    """The device or the system failed."""

    __module__ = "portfire"


class Notice(UserWarning):
    """A choice that Portfire made for you, such as a device or a conversion."""

    __module__ = "portfire"


BY_STATUS = {2: UsageError, 3: BadInputError, 4: UnsupportedError, 5: DeviceError}
