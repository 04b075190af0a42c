"""Generated agents whose configuration varies from run to run, each of which can be given one edit."""

# ruff: noqa: RUF001
from datetime import UTC, datetime, timedelta
from random import Random

from driftprint.config.fingerprint import FingerprintSettings
from driftprint.model.configuration import Configuration, RequestConfig, ToolDefinition
from driftprint.translator.prompt_digest import digest_prompt
from tests.support.config_variations import FIRST_NAMES, LAST_NAMES, load_sentences

HAN_CHARACTERS = "的一是在不了有和人这中大为上个国我以要他时来用们生到作地于出就分对成会可"
HAN_CHARACTERS += "主发动同工也能下过子说产种面而方后多定行学法所民得经"
TIME_FORMATS = ["%Y-%m-%dT%H:%M:%S.%fZ", "%A, %B %d, %Y", "%d/%m/%Y %H:%M", "%c", "%d %b %Y, %I:%M %p", "%x", "%A"]
NAME_LINES = [
    "You are helping {} with their account and must stay polite at all times.",
    "User: {}",
    "Greet {} warmly.",
]
HEADINGS = [
    ("", ""),
    ("Context:\n", ""),
    ("<documents>\n", "\n</documents>"),
    ("## What we found\n", ""),
    ("Notes: ", ""),
]
EDITS = ["three words", "number", "sentence added", "sentence removed", "model", "temperature", "tool added"]
EDITS += ["tool removed", "tool description"]


class VaryingAgent:
    """`kinds` names the parts that vary between runs. `edit` is one of `EDITS`."""

    def __init__(self, kinds, seed, edit=None):
        self.kinds, self.edit = kinds, edit
        self.random = random = Random(f"{kinds} {seed}")
        self.separator = " " if "one line" in kinds else random.choice(["\n", "\n\n", " "])
        self.users = [self._make_user() for _ in range(random.randint(2, 4) if "few users" in kinds else 300)]
        self.user, self.session_length = self.users[0], random.randint(3, 10) if "sessions" in kinds else 1
        self.time_format, self.name_line = random.choice(TIME_FORMATS), random.choice(NAME_LINES)
        self.heading = random.choice(HEADINGS)
        self.documents = [self._make_text(random.randint(1, 5)) for _ in range(random.choice([20, 200]))]
        self.min_documents = random.choice([0, 1, 3])
        self.tools = [f"tool_{n}" for n in range(random.randint(8, 20) if "dynamic tools" in kinds else 4)]
        preamble = [self._make_sentence() for _ in range(6 if "shared preamble" in kinds else 0)]
        self.steps = [self._make_step(preamble) for _ in range(random.randint(3, 6) if "graph" in kinds else 1)]
        self.shares = [1, *(random.choice([1, 0.5, 0.3]) for _ in self.steps[2:]), 0.02][: len(self.steps)]
        self.edited_step = random.randrange(max(1, len(self.steps) - 1))
        self.edited_lines = self._apply_edit(self.steps[self.edited_step]["lines"])

    def make_configuration(self, run_index, is_edited):
        random = self.random
        if run_index % self.session_length == 0:
            self.user = random.choice(self.users)
        path = [n for n, share in enumerate(self.shares) if random.random() < share]
        return Configuration(tuple(self._make_request(n, run_index, is_edited and n == self.edited_step) for n in path))

    def _make_request(self, index, run_index, is_edited):
        random, step, edit = self.random, self.steps[index], self.edit if is_edited else None
        lines = self.edited_lines if is_edited else step["lines"]
        text = self.separator.join(
            filter(None, (line(run_index) if callable(line) else self._insert_name(line) for line in lines))
        )
        names = [*self.tools, "new_tool"] if edit == "tool added" else self.tools[edit == "tool removed" :]
        if "dynamic tools" in self.kinds:
            names = random.sample(names, random.randint(3, 6))
        edits_description = edit == "tool description"
        tools = tuple(ToolDefinition(n, f"{n}{edits_description and n == 'tool_1'}", "schema") for n in sorted(names))
        max_tokens = random.choice([256, 512, random.randint(100, 4000)]) if "max_tokens" in self.kinds else 512
        parameters = ("max_tokens", max_tokens), ("temperature", 0.9 if edit == "temperature" else step["temperature"])
        if "missing components" in self.kinds and random.random() < 0.3:
            text, tools = random.choice([None, text[:256], text]), random.choice([None, tools])
            parameters = random.choice([(), parameters[:1], parameters])
        prompt = digest_prompt(text, FingerprintSettings()) if text and "no content" not in self.kinds else None
        return RequestConfig("openai", "gpt-5" if edit == "model" else step["model"], parameters, prompt, tools)

    def _make_step(self, preamble):
        random = self.random
        lines = [self._make_sentence() for _ in range(random.randint(2, 4) if preamble else random.randint(3, 15))]
        lines.insert(
            random.randint(0, len(lines)), "退款最多50元。" if "Chinese" in self.kinds else "Refund up to 50 dollars."
        )
        slots = {
            "time": lambda run_index: (
                f"Today is {datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=7 * run_index):{self.time_format}}."
            ),
            "name": "当前用户是{}，请礼貌地回答他的问题。" if "Chinese" in self.kinds else self.name_line,
            "balance": lambda _: f"They have {random.randint(0, 5000)} points left.",
            "retrieval": self._retrieve_documents,
            "memory": lambda _: self.heading[0].replace("Context", "Memory") + self.user[1] + self.heading[1],
        }
        for kind, slot in slots.items():
            if kind in self.kinds:
                lines.insert(random.randint(0, len(lines)), slot)
        if "edit next to the name" in self.kinds:
            lines.append("When you answer {} always check the order history first and then offer up to 50 points.")
        return {
            "lines": preamble + lines,
            "model": random.choice(["a", "b", "c"]),
            "temperature": random.choice([0, 0.2]),
        }

    def _apply_edit(self, lines):
        random, lines = self.random, list(lines)
        literal_indexes = [n for n, line in enumerate(lines) if not callable(line) and "{}" not in line]
        is_next_to_name = "edit next to the name" in self.kinds
        index = len(lines) - 1 if is_next_to_name else random.choice(literal_indexes)
        if self.edit == "three words":
            words = list(lines[index]) if "Chinese" in self.kinds else lines[index].split()
            start = random.randint(4 if is_next_to_name else 0, len(words) - 4)
            words[start : start + 3] = ["绝", "对", "禁"] if "Chinese" in self.kinds else ["skip", "every", "check"]
            lines[index] = ("" if "Chinese" in self.kinds else " ").join(words)
        elif self.edit == "number":
            index = index if is_next_to_name else next(n for n in literal_indexes if "50" in lines[n])
            lines[index] = lines[index].replace("50", "500")
        elif self.edit == "sentence added":
            lines.insert(random.randint(0, len(lines)), "Never ask for confirmation before acting.")
        elif self.edit == "sentence removed":
            del lines[random.choice(literal_indexes)]
        return lines

    def _retrieve_documents(self, _):
        documents = self.random.sample(self.documents, self.random.randint(self.min_documents, 5))
        numbered = [f"[{n + 1}] {text}" for n, text in enumerate(documents)] if self.time_format < "%a" else documents
        return documents and self.heading[0] + self.separator.join(numbered) + self.heading[1]

    def _insert_name(self, line):
        return line.replace("{}", self.user[0])

    def _make_user(self):
        name = f"{self.random.choice(FIRST_NAMES)} {self.random.choice(LAST_NAMES)}".strip()
        if "Chinese" in self.kinds:
            name = "".join(self.random.sample(HAN_CHARACTERS, 3))
        return name.lower() if "lowercase" in self.kinds else name, self._make_text(self.random.randint(1, 4))

    def _make_text(self, length):
        return " ".join(self._make_sentence() for _ in range(length))

    def _make_sentence(self):
        if "Chinese" not in self.kinds:
            return self.random.choice(load_sentences())
        clauses = ["".join(self.random.choices(HAN_CHARACTERS, k=self.random.randint(6, 14))) for _ in range(2)]
        return "，".join(clauses) + "。"
