"""Seeded generators for the parts of an agent's configuration that vary between runs."""

import re
from functools import cache
from pydoc_data.topics import topics
from random import Random

FIRST_NAMES = "Ana,Bob,Chen,Dmitri,Élodie,Fatima,Gus,Hiro,Ines,Jean-Luc,Kofi,Mary Ann".split(",")  # noqa: SIM905
LAST_NAMES = ",Smith,O'Brien,van der Berg,Nakamura,García,McDonald,Okafor,Müller,Singh,Li".split(",")  # noqa: SIM905
TOOL_CATALOG = ["look", "check", "search", "notify", "quote", "track", "list_orders", "get_policy"]
GRAPH_NODES = {
    "plan": {"prompt": "Decide which of the steps below fits the request. Answer with its name and nothing else."},
    "search": {"prompt": "Search the catalog for what was asked. List at most five products.", "model": "gpt-4o"},
    "write": {
        "prompt": "Write a friendly reply from the notes. Do not invent anything.",
        "parameters": {"temperature": 1},
    },
    "appeal": {"prompt": "The customer disputes a decision. Gather the facts for a reviewer.", "model": "o3"},
}


@cache
def load_sentences():
    """Return English sentences from the language reference that ships with Python."""
    return sorted(set(re.findall(r"(?<=\. )[A-Z][A-Za-z ,]{30,160}\.", " ".join(" ".join(topics.values()).split()))))


def make_name(seed):
    random = Random(seed)
    return f"{random.choice(FIRST_NAMES)} {random.choice(LAST_NAMES)}".strip()


def make_passages(seed, min_count=1):
    random = Random(seed)
    count = random.randint(min_count, 4)
    return [" ".join(random.sample(load_sentences(), random.randint(1, 4))) for _ in range(count)]


def make_context(seed, min_count=1):
    return "\n".join(f"- {passage}" for passage in make_passages(seed, min_count))


def fill_all_slots(n, prompt):
    return f"It is 10:{n % 60:02}. You help {make_name(n)}. {prompt}\n## Context\n{make_context(n)}"


SLOT_FILLERS = {
    "user name": lambda n, prompt: f"You are helping {make_name(n)} today.\n{prompt}",
    "three recurring users": lambda n, prompt: f"{prompt}\nGreet {make_name(Random(n).randrange(3))} by name.",
    "two alternating users": lambda n, prompt: f"{prompt}\nGreet {make_name(n % 2)} by name.",
    "user sessions": lambda n, prompt: f"You are helping {make_name(n // 8)} today. {prompt}",
    "login": lambda n, prompt: f"{prompt}\nSigned in as {make_name(n).lower().replace(' ', '.')} from the app.",
    "Chinese name": lambda n, prompt: f"当前用户是{'赵钱孙李周吴郑王'[n % 8]}{'伟芳娜敏静强磊'[n % 7]}。{prompt}",
    "balance": lambda n, prompt: f"{prompt} They have {Random(n).randrange(900)} points.",
    "trailing context": lambda n, prompt: f"{prompt}\n\nContext:\n{make_context(n)}",
    "leading context": lambda n, prompt: f"{make_context(n)}\n\n{prompt}",
    "tagged context": lambda n, prompt: f"<documents>\n{make_context(n, 0)}\n</documents>\n{prompt}",
    "inline context": lambda n, prompt: " ".join([prompt.replace("\n", " "), *make_passages(n), "Good luck."]),
    "optional memory": lambda n, prompt: prompt + (f"\nMemory:\n{make_context(n // 3)}" if n // 3 % 4 else ""),
    "all slots": fill_all_slots,
}
"""Each function takes a run's index and the constant part of the prompt."""


def sample_tools(seed, catalog=TOOL_CATALOG):
    return Random(seed).sample(catalog, 4)


def sample_graph_path(index, nodes=GRAPH_NODES):
    """Return the steps of a run. The node `appeal` first occurs long after the learning period."""
    branch = Random(index).choice([["search"], ["search", "write"], ["write"]])
    return [nodes[name] for name in ["plan", *branch, *["appeal"] * (index % 70 == 69)]]
