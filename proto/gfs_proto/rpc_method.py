"""What can be called, by whom, and how often it has been."""

from dataclasses import dataclass
from typing import Final

from google.protobuf.message import Message

from gfs_proto.identity import Role


@dataclass(slots=True)
class Tally:
    count: int = 0
    errors: int = 0
    seconds: float = 0.0


# Finished calls by method name, for a metrics collector. Keys are added only when a method is defined.
CALLED: Final[dict[str, Tally]] = {}
SERVED: Final[dict[str, Tally]] = {}


class Method[Q: Message, R: Message]:
    """A caller must hold one of `roles`. `slow` marks a call that waits by design, so it is not logged."""

    def __init__(
        self, number: int, request: type[Q], reply: type[R], roles: Role, slow: bool = False
    ) -> None:
        self.number = number
        self.request = request
        self.reply = reply
        self.roles = roles
        self.slow = slow
        self.name = request.__name__
        self.called = CALLED.setdefault(self.name, Tally())
        self.served = SERVED.setdefault(self.name, Tally())

    def __repr__(self) -> str:
        return f"<Method {self.number} {self.name}>"
