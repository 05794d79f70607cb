"""For NeMo 2.1, which has no such tokenizer. An exported recipe carries a copy of the class."""


class NullTokenizer:
    """All that mock data and a model ask of a tokenizer. It adds a token for a document's end."""

    def __init__(self, vocab_size: int) -> None:
        self.eod = self.eos_id = vocab_size
        self.vocab_size = vocab_size + 1
        self.unique_identifiers = {"class": "NullTokenizer", "vocab_size": vocab_size}
