"""Which variables are secrets.

A secret is kept out of every file, so a change in one goes unseen. All others are part of what a
result means, and in this field `token` and `key` are ordinary words too.
"""

import re
from collections.abc import Iterable

_MENTION = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(^|_|API|ACCESS)KEY)(_|$)", re.IGNORECASE
)
# As in MAX_TOKEN_LEN, MOE_TOKEN_DISPATCHER, EOS_TOKEN and KEY_VALUE_HEADS.
_TERM_OF_THE_FIELD = re.compile(
    r"(^|_)(MAX|MIN|NUM|PER|MOE|EO[SD]|BOS|PAD|UNK|SEP|MASK|NEXT|MULTI)_TOKEN(?=_|$)"
    r"|(^|_)(QUERY|SORT|CACHE|JSON|TEXT|INPUT|OUTPUT|LABEL)_KEY(?=_|$)"
    r"|(^|_)(TOKEN|KEY)_(?=(LEN|LENGTH|COUNT|LIMIT|BUDGET|SIZE|DIM|DISPATCH|DISPATCHER|DROP"
    r"|DROPPING|LAYOUT|PADDING|CACHE|VALUE_(HEADS|CACHE))(_|$))",
    re.IGNORECASE,
)
_SURE_NAME = re.compile(
    r"(SECRET|PASSWORD|PASSWD|CREDENTIALS?)(_|$)"
    r"|(API|ACCESS|AUTH|BEARER|SESSION|PRIVATE|SSH|LICEN[CS]E|HF|HUB|(^|_)GH|NGC|WANDB)"
    r"_?(TOKEN|KEY)(_|$)",
    re.IGNORECASE,
)
_LAST_WORD = re.compile(r"(TOKEN|KEY)(_\d+)?$", re.IGNORECASE)
# A small number or a short word. A token or a key that a service hands out is neither.
_PLAIN_VALUE = re.compile(r"-?[\d.]{1,6}|[a-z_]{1,12}\d{0,2}|True|False")
_SURE_VALUE = re.compile(r"://[^/\s:@]*:[^/\s@]+@|\b(hf_|gh[pos]_|glpat-|nvapi-|sk-)[\w-]{20,}")
_RANDOM_VALUE = re.compile(r"\$\{|(?=[A-Za-z]*\d)[A-Za-z\d]{16,}")
# In a command: a URL's password, a header's token, a login's key, a webhook's, or a token that
# shows its service.
_BARE_SECRET = re.compile(
    r"://[^/\s:@]*:([^/\s@${]{4,})@|\bBearer ([\w.~+/=-]{8,})"
    r"|\bwandb login (?:--\S+ )*['\"]?([\w-]{32,})"
    r"|(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{16,})"
    r"|\b(?:hf_|gh[pos]_|glpat-|nvapi-|sk-)(?=[\w-]*[A-Za-z\d]{16})[\w-]{20,}"
)
_NAMED_VALUE = re.compile(
    r"(?<![\w-])(?=(?:--?(?P<flag>\w[\w-]*)[ =]|(?P<name>\w+)=)['\"]?(?P<value>[^\s'\";]{6,}))"
)
# A command holds this variable's name and a number in each secret's place.
COMMAND_SECRET = "NEMO_TUNE_SECRET_"


def is_secret(name: str, value: str = "") -> bool:
    """Where the name leaves a doubt, the value decides. A doubt that remains makes a secret."""
    if _SURE_NAME.search(name) or _SURE_VALUE.search(value):
        return True
    rest = _TERM_OF_THE_FIELD.sub("_", name)
    if _MENTION.search(rest):
        return bool(_LAST_WORD.search(rest) or not _PLAIN_VALUE.fullmatch(value))
    return bool(_MENTION.search(name) and _RANDOM_VALUE.search(value))


def secrets_in(words: Iterable[str]) -> list[str]:
    """The secrets that are typed in a command, the longest first."""
    line = " ".join(words)
    found = {match[match.lastindex or 0] for match in _BARE_SECRET.finditer(line)}
    for match in _NAMED_VALUE.finditer(line):
        name, value = (match["flag"] or match["name"]).replace("-", "_"), match["value"]
        is_place = value.startswith(("/", "./", "../", "~", "-")) or "://" in value
        is_filled_later = "{" in value or value.startswith("$")
        is_likely = _SURE_NAME.search(name) or _RANDOM_VALUE.search(value)
        names_one = not name.lower().endswith(("file", "path", "dir", "env", "name"))
        if is_likely and names_one and is_secret(name, value) and not (is_place or is_filled_later):
            found.add(value)
    return sorted(found, key=lambda secret: (-len(secret), line.index(secret)))
