"""The one exception for a user's mistake, and the logger for notices."""

import logging

log = logging.getLogger("tfbert")


class UserError(ValueError):
    """A mistake that the user can mend. The message gives the place, the cause and the remedy."""
