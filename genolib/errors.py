"""The error for anything that the user, not genolib, has to put right."""


class InputError(ValueError):
    """One line that gives the file or parameter, the place and the cure."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(line.strip() for line in message.splitlines()))

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of the traceback.
        return [f"{type(self).__name__}: {self}"]


def brief(cause: object, limit: int = 200) -> str:
    """The first line of a library's message, or of a user's text, cut to fit inside an error."""
    line = next(iter(str(cause).strip().splitlines()), "")
    if not isinstance(cause, str):
        line = line.rstrip(".") or type(cause).__name__
    return line if len(line) <= limit else line[:limit] + "..."
