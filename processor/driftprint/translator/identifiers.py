"""Lexical tests that distinguish identifiers in an agent's code from text that a user or a model wrote."""

# ruff: noqa: RUF001
import gzip
import re
from functools import cache, lru_cache
from importlib.resources import files

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_COMMON_WORDS = frozenset(
    """
    account action active address after agent all amount answer args at attributes available balance before body by
    category channel children city code column command comment completed condition conditions confidence config
    content context cost count country created currency cursor customer data database date day days deleted
    description destination details directory done dry due duration email enabled end entries error errors event exit
    expression field fields file filename files filter first flag force format found from group headers height host id
    ids index input interval is item items key keys kind label labels language last latitude length level limit line
    lines link links list location longitude matches max message messages meta metadata method min mode name names
    namespace new next note notes number offset ok old operation options order origin output owner page params parent
    password path pattern payload percent period phone position price priority product prompt properties quantity
    query question range rate rating reason recipient recipients record records region request resource response
    result results return role route rows run schema score search service settings severity size sort source speed sql
    start state status step steps subject success summary table tag tags target task temperature term text ticket time
    timeout timezone title to token topic total type unit units updated uri url user valid value values version
    warning warnings weight width year
    """.split()  # noqa: SIM905
)
_SUPPLEMENTARY_WORDS = frozenset(
    """
    api app arg as async attendee attendees attr attrs auth avg base bcc be begin bool branch cabin carrier case cash
    cc cmd col cols cpu css csv ctx cwd db desc diff dir dirs dns doc docs dst dt enum env err eta etag exe ext geo git
    gpu grant gross guid head holder href html http https iata iban idx img in inbox info init int ip isbn iso it job
    jobs js json kb kubernetes kwargs lang lat left len lng login lon long lookup major mb md media miles mime mobile
    more ms msg nav noop num numbers obj op org os param pct pdf perf pid pkg post postal pr prev proto py python qty
    re ref refs regex repo repos req res root scopes sec secs sellers seq set sha shell short sku slug src ssl stat
    stats stderr stdin stdout str sub sync tcp timestamp timestamps tls tmp todo todos ts ttl tx txn tz ui uid uris
    urls usd utc uuid val var vars vat vm webhook weeks wifi workflow workspace xml yaml
    """.split()  # noqa: SIM905
)
"""Technical terms that the dictionary lacks, and ordinary words that it omits because they are also proper nouns."""
_MAX_ABBREVIATION_LENGTH = 2

_CONVERSATIONAL_WORDS = frozenset(
    """
    am are can could did do does hello hey hi her his how i im is me my our please should thanks their them us was we
    what whats when where which who why will would you your
    """.split()  # noqa: SIM905
)
_FUNCTION_WORDS = _CONVERSATIONAL_WORDS | {"a", "about", "an", "for", "from", "that", "the", "this", "to", "with"}
_COMPONENT_NOUNS = frozenset(
    """
    agent agents analyst app assistant bot chain chat chatbot copilot crew desk flow graph handler loop manager
    orchestrator pipeline planner router service session support swarm system team triage workflow
    """.split()  # noqa: SIM905
)
_MAX_NAME_WORDS = 6
_SYMBOL = re.compile(r"[\w.:/<>()\[\]-]+")
_ROUTE = re.compile(r"(?:GET|POST|PUT|PATCH|DELETE) /[\w/{}:<>.-]*", re.ASCII)
_SENTENCE_PUNCTUATION = re.compile(r"[?!@\"“¿？！。，]|, |\.\s*$")
_UNSEGMENTED_SCRIPT = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
"""Thai, Lao, Japanese and Chinese, in which a sentence has no spaces."""
_MAX_UNSEGMENTED_NAME_LENGTH = 12


def has_only_common_words(key: str) -> bool:
    return _COMMON_WORDS.issuperset(split_words(key))


def has_only_dictionary_words(key: str) -> bool:
    """Return whether `key` consists of English words that are not proper nouns, technical terms and numbers."""
    words = split_words(key)
    unknown_words = [word for word in words if not _is_dictionary_word(word)]
    if len(unknown_words) == len(words):
        return len(key) == 1
    return all(len(word) <= _MAX_ABBREVIATION_LENGTH for word in unknown_words)


@lru_cache(maxsize=8_192)
def is_symbol(name: str) -> bool:
    """Return whether `name` could be the name of a function: no spaces, and not a sentence in snake case."""
    return _SYMBOL.fullmatch(name) is not None and not is_sentence(name)


@lru_cache(maxsize=8_192)
def is_sentence(name: str) -> bool:
    """Return whether `name` has the punctuation, length or words of a sentence."""
    if _SENTENCE_PUNCTUATION.search(name) or len(_UNSEGMENTED_SCRIPT.findall(name)) > _MAX_UNSEGMENTED_NAME_LENGTH:
        return True
    words = split_words(name)
    if " " not in name:  # Function names such as `get_my_orders` may contain one such word, or be long.
        return len(words) >= _MAX_NAME_WORDS and sum(word in _FUNCTION_WORDS for word in words) > 1
    return len(name.split()) > _MAX_NAME_WORDS or not _CONVERSATIONAL_WORDS.isdisjoint(words)


def is_component_name(name: str) -> bool:
    """Return whether a span name is recognizably a symbol, an HTTP route or the title of a software component."""
    if _UNSEGMENTED_SCRIPT.search(name) or name.lower() in _CONVERSATIONAL_WORDS:
        return False
    if is_symbol(name) or _ROUTE.fullmatch(name):
        return True
    words = split_words(name)
    if not words or is_sentence(name) or not _FUNCTION_WORDS.isdisjoint(words):
        return False
    return words[-1] in _COMPONENT_NOUNS or (name.istitle() and has_only_dictionary_words(name))


def split_words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_dictionary_word(word: str) -> bool:
    """Also accept a compound such as `returncode`, whose last part is a common word."""
    dictionary = _load_dictionary()
    if word in dictionary or word.isdigit():
        return True
    return any(word[index:] in _COMMON_WORDS and word[:index] in dictionary for index in range(3, len(word) - 1))


@cache
def _load_dictionary() -> frozenset[str]:
    compressed = files("driftprint.translator").joinpath("data/english_words.txt.gz").read_bytes()
    return _COMMON_WORDS.union(_SUPPLEMENTARY_WORDS, gzip.decompress(compressed).decode().split())
