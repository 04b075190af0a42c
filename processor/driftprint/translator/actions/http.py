"""Classification of HTTP requests by method."""

import re

from driftprint.model.action import Action, Risk
from driftprint.translator.actions.catalog import CommandWords

METHOD_RISKS = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS"), Risk.READ),
    **dict.fromkeys(("POST", "PUT", "PATCH"), Risk.WRITE),
    "DELETE": Risk.DESTRUCTIVE,
}
_METHOD_OPTION = re.compile(r"(?:^|\0)(?:-[A-Za-z]{0,8}X|--request|--method)[\0=]?([^\0]+)")
_BODY_OPTION = re.compile(r"-[dF]|--(?:data|form|json|post-)\S*")


def classify_http_client(program: str, arguments: list[str], words: CommandWords) -> Action | None:
    """Return the action of a command-line HTTP client whose method is not a read."""
    if program not in ("curl", "wget", "http") and (program, *words.operands[:1]) != ("gh", "api"):
        return None
    name = "gh api" if program == "gh" else program
    if match := _METHOD_OPTION.search("\0".join(arguments)):
        method = match[1].upper() if match[1].upper() in METHOD_RISKS else "with another method"
    elif program == "http":
        method = next((word for word in words.operands[:1] if word in METHOD_RISKS), "GET")
    elif program == "curl" and not words.options.isdisjoint(("-T", "--upload-file")):
        method = "PUT"
    else:
        has_body = any(map(_BODY_OPTION.fullmatch, words.options)) and words.options.isdisjoint(("-G", "--get"))
        method = "POST" if has_body else "GET"
    risk = METHOD_RISKS.get(method, Risk.WRITE)
    return None if risk is Risk.READ else Action(f"{name} {method}", risk)
