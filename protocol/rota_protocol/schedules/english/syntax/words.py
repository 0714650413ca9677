"""The cursor with which the grammar reads tokens, and the rewriting of phrases before it does."""

from __future__ import annotations

from collections.abc import Callable

from rota_protocol.errors import Refused
from rota_protocol.schedules.english.syntax.tokens import Token
from rota_protocol.schedules.english.syntax.vocabulary import explain_unexpected
from rota_protocol.schedules.source import ZONE_ADVICE, ZONE_WORDS, Place


class Words:
    """A cursor over a schedule's tokens."""

    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        self.position = 0

    def peek(self, ahead: int = 0) -> Token:
        """The token so far ahead, or behind if negative. Outside the text there is only the end."""
        index = self.position + ahead
        return self._tokens[index if 0 <= index < len(self._tokens) else -1]

    def take(self) -> Token:
        token = self.peek()
        self.position += 1
        return token

    def accept(self, *words: str) -> bool:
        """Pass over the next token if it is one of these words."""
        found = self.peek().word in words
        self.position += found
        return found

    def accept_phrase(self, phrase: str) -> bool:
        """Pass over the next tokens if they are these words."""
        wanted = phrase.split()
        found = all(self.peek(index).word == word for index, word in enumerate(wanted))
        self.position += len(wanted) * found
        return found

    def since(self, first: Token) -> Place:
        return first.place._replace(stop=self.peek(-1).place.stop)

    def expected(self, what: str) -> Refused:
        token = self.peek(self.peek().word == "(" and self.peek(1).word in ZONE_WORDS)
        if token.word == "+" and self.peek(-1).kind in ("time", "cardinal") and ":" in self.peek(1).word:
            return token.place.refusal(ZONE_ADVICE)
        return token.place.refusal(explain_unexpected(token.word, what))


# It reads a phrase at the cursor and returns the tokens that stand for it, or None if the phrase is not there.
Rewrite = Callable[[Words], list[Token] | None]


def rewritten(tokens: list[Token], rewrite: Rewrite) -> list[Token]:
    words = Words(tokens)
    result: list[Token] = []
    while words.peek().kind != "end":
        position = words.position
        replacement = rewrite(words)
        if replacement is None:
            words.position = position
            replacement = [words.take()]
        result += replacement
    return [*result, words.peek()]
